"""Picks out of a device's cases the timings that the site shows."""

import math
from collections import defaultdict
from dataclasses import dataclass

from xconform.reports.model.results import DTYPES, CaseRecord, Point
from xconform.reports.site.entries import Entry
from xconform.reports.site.measurements import positive, series_of
from xconform.reports.site.runs import in_order

_MOST_SHAPES = 14
_AGAINST_A_KERNEL = (
    "performance.against",
    "performance.relative",
    "performance.reduced-precision",
    "performance.fast-path",
    "performance.way-round",
)
_NOT_PLAIN = ("performance.workload", "performance.way-round.", "performance.recorded.")
Size = tuple[int, ...]
Speeds = dict[str, dict[Size, dict[str, float]]]
"""The best TFLOP/s by dtype, size and kernel."""


@dataclass(frozen=True)
class Race:
    """Two kernels on one product."""

    case: CaseRecord
    against: str
    size: Size
    tflops: float
    ratio: float

    @property
    def their_tflops(self) -> float:
        return self.tflops / self.ratio


def by_shape(entry: Entry) -> Speeds:
    """Least work first."""
    found: Speeds = defaultdict(lambda: defaultdict(dict))
    for case, series in series_of(entry, "throughput"):
        if not (case.dtype and case.kernel) or case.requirement.startswith(_NOT_PLAIN):
            continue
        for point in series:
            size, tflops = _size(point), positive(point, "tflops")
            # The sizes of a batch do not say how much work it is.
            if size and tflops and "batch" not in str(point.get("call")):
                best = found[case.dtype][size]
                best[case.kernel] = max(tflops, best.get(case.kernel, 0))
    return {dtype: _some(found[dtype]) for dtype in in_order(found, DTYPES)}


def _some(speeds: dict[Size, dict[str, float]]) -> dict[Size, dict[str, float]]:
    """If there are too many, an even spread over the sizes."""
    sizes = sorted(speeds, key=lambda size: (math.prod(size), size))
    step = max(1, (len(sizes) - 1) / (_MOST_SHAPES - 1))
    chosen = (sizes[round(place * step)] for place in range(min(len(sizes), _MOST_SHAPES)))
    return {size: speeds[size] for size in chosen}


def races(entry: Entry) -> list[Race]:
    return [
        Race(case, str(point.get("against", "")), _size(point), positive(point, "tflops"), ratio)
        for case, series in series_of(entry, "throughput")
        if case.requirement in _AGAINST_A_KERNEL
        for point in series
        if (ratio := positive(point, "ratio"))
    ]


def fast_paths(entry: Entry) -> list[Race]:
    found = []
    for case in entry.cases:
        if case.measurements and (gain := positive(case.measurements, "fast path gain")):
            point, *_ = case.series.get("throughput") or [{}]
            against = str(point.get("against", ""))
            found.append(Race(case, against, _size(point), positive(point, "tflops"), gain))
    return found


def _size(point: Point) -> Size:
    match point:
        case {"m": int(m), "n": int(n), "k": int(k)} if min(m, n, k) > 0:
            return m, n, k
    return ()
