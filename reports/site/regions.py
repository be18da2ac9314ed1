"""Where in the sizes a finding lies: by side for a table, and laid out for the SVG template."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from xconform.reports.model.conditions import DIMENSIONS, PRODUCTS, Span, span_of
from xconform.reports.model.results import Size, Survey
from xconform.reports.site.causes import Cause
from xconform.reports.site.plots import Axis
from xconform.reports.site.runs import sizes_in

_ZERO, _LEFT, _RIGHT, _USUAL, _LARGEST = 70, 96, 490, 2**16, 2**63
_DIGIT = 9  # the width of one in a label, in the plot's units


class Side(NamedTuple):
    """The lengths of one side that a survey tried, with the other two as in its problem."""

    name: str
    others: str
    failing: list[int]
    passing: list[int]


class Mark(NamedTuple):
    at: float
    value: int
    labelled: bool


@dataclass(frozen=True)
class Bar:
    name: str
    conditions: list[str]
    band: tuple[float, float] | None
    """From where to where the conditions hold. None if no conditions were learned."""
    sparse: bool
    """Whether only some sizes in the band fail."""
    failing: list[Mark]
    passing: list[Mark]


@dataclass(frozen=True)
class Region:
    axis: Axis
    bars: list[Bar]


def sides(survey: Survey) -> list[Side]:
    found = []
    for place, name in enumerate("MNK"):
        own = survey.size[place]
        failing, passing = (
            sorted({size[place] for size in sizes} - {own})
            for sizes in (survey.failing, survey.passing)
        )
        others = (f"{x} = {y}" for x, y in zip("MNK", survey.size, strict=True) if x != name)
        if failing or passing:
            found.append(Side(name, ", ".join(others), sorted([own, *failing]), passing))
    return found


def region(cause: Cause) -> Region | None:
    """A bar for each size, with the learned limits and the inputs that were seen to fail."""
    found = {size for size in _failing(cause) if 0 <= min(size) <= max(size) < _LARGEST}
    sizes = [dict(zip("MNK", size, strict=True)) for size in found]
    learned = cause.proof.rated and not cause.finding.upstream
    spans = list(_spans(cause.finding.when)) if learned else []
    if not (sizes or spans):
        return None
    names = [n for n in (*DIMENSIONS, *PRODUCTS) if n in ("M", "N", "K", *(s.name for s in spans))]
    failing = {
        name: {prod(size[part] for part in name.split("*")) for size in sizes if name != "batch"}
        for name in names
    }
    passing = {
        side.name: {x for x in side.passing if 0 <= x < _LARGEST}
        for survey in cause.finding.surveys
        if cause.finding.problem.startswith(survey.problem)
        for side in sides(survey)
    }
    ends = [end for span in spans for end in (span.least, span.most) if end != Span("").most]
    seen = (value for values in (*failing.values(), *passing.values()) for value in values)
    axis = Axis.around([1, max([_USUAL, *ends, *seen])], 2, _LEFT, _RIGHT)
    bars = []
    for name in names:
        own = [Span(name), *(span for span in spans if span.name == name)]
        least, most = max(x.least for x in own), min(x.most for x in own)
        band = _place(axis, min(max(least, 1), most)), _place(axis, most)
        marks = _marks(axis, failing[name]), _marks(axis, passing.get(name, ()))
        sparse = any(span.period > 1 for span in own)
        bars.append(Bar(name, list(map(str, own[1:])), band if spans else None, sparse, *marks))
    return Region(axis, bars)


def _place(axis: Axis, value: int) -> float:
    return min(axis.place(value), _RIGHT) if value else _ZERO


def _marks(axis: Axis, values: Collection[int]) -> list[Mark]:
    """4096 gets a label first, then the greatest and the least, and then all that have room."""
    ordered, room = sorted(values), dict[int, tuple[float, float]]()
    for value in (*{4096}.intersection(values), *ordered[-1:], *ordered[:1], *ordered):
        at, half = _place(axis, value), _DIGIT * (len(str(value)) + 1) / 2
        if all(at + half <= left or right <= at - half for left, right in room.values()):
            room[value] = at - half, at + half
    # Of those that would be drawn on one spot, one stays: that with a label, if any has one.
    spots = {round(_place(axis, x)): x for x in sorted(ordered, key=room.__contains__)}
    return [Mark(_place(axis, x), x, x in room) for x in sorted(spots.values())]


def _failing(cause: Cause) -> Iterator[Size]:
    for finding in {id(one.finding): one.finding for one in cause.failures}.values():
        yield from sizes_in(finding.problem, finding.reduced_from, *finding.failing)
        yield from (size for survey in finding.surveys for size in (survey.size, *survey.failing))
    for failure in cause.failures:
        yield from failure.sizes


def _spans(conditions: Sequence[str]) -> Iterator[Span]:
    for condition in conditions:
        with suppress(ValueError):
            yield from filter(None, [span_of(condition)])
