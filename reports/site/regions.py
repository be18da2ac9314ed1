"""Where in the sizes a finding lies, laid out for the SVG template."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod

from xconform.reports.model.conditions import DIMENSIONS, PRODUCTS, Span, span_of
from xconform.reports.site.causes import Cause
from xconform.reports.site.plots import Axis

_LEFT, _RIGHT, _USUAL = 64, 490, 2**16
_SIZE = re.compile(r"\b(\d{1,12})x(\d{1,12})x(\d{1,12})\b")


@dataclass(frozen=True)
class Bar:
    name: str
    conditions: list[str]
    band: tuple[float, float] | None
    """From where to where the conditions hold. None if no conditions were learned."""
    sparse: bool
    """Whether only some sizes in the band fail."""
    dots: list[float]


@dataclass(frozen=True)
class Region:
    axis: Axis
    bars: list[Bar]


def region(cause: Cause) -> Region | None:
    """A bar for each size, with the learned limits and the inputs that were seen to fail."""
    found = (_SIZE.search(text) for text in _inputs(cause))
    sizes = [dict(zip("MNK", map(int, one.groups()), strict=True)) for one in found if one]
    learned = cause.proof.rated and not cause.finding.upstream
    spans = list(_spans(cause.finding.when)) if learned else []
    if not (sizes or spans):
        return None
    learned = learned and bool(spans)
    names = [n for n in (*DIMENSIONS, *PRODUCTS) if n in ("M", "N", "K", *(s.name for s in spans))]
    seen = {
        name: {prod(size[part] for part in name.split("*")) for size in sizes if name != "batch"}
        for name in names
    }
    ends = [end for span in spans for end in (span.least, span.most) if end != Span("").most]
    top = max([_USUAL, *ends, *(value for values in seen.values() for value in values)])
    axis = Axis.around([1, top], 2, _LEFT, _RIGHT)

    def place(value: int) -> float:
        return min(axis.place(max(value, 1)), _RIGHT)

    bars = []
    for name in names:
        own = [Span(name), *(span for span in spans if span.name == name)]
        band = place(max(span.least for span in own)), place(min(span.most for span in own))
        sparse, dots = any(span.period > 1 for span in own), sorted(set(map(place, seen[name])))
        bars.append(Bar(name, list(map(str, own[1:])), band if learned else None, sparse, dots))
    return Region(axis, bars)


def _inputs(cause: Cause) -> Iterator[str]:
    for failure in cause.failures:
        yield failure.finding.problem
        yield from (failure.finding.reduced_from, *failure.finding.failing)
        # With several causes, its message may tell of another.
        if failure.rated and len(failure.case.findings) == 1:
            yield failure.case.message.partition("\n")[0]


def _spans(conditions: Sequence[str]) -> Iterator[Span]:
    for condition in conditions:
        with suppress(ValueError):
            yield from filter(None, [span_of(condition)])
