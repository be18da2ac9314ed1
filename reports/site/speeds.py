"""Picks out of a device's cases the timings that the site shows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xconform.reports.model.ranking import LAYERS, Timing, timings_of
from xconform.reports.model.results import DTYPES, CaseRecord, Point
from xconform.reports.site.causes import Cause
from xconform.reports.site.entries import Entry
from xconform.reports.site.measurements import positive, series_of
from xconform.reports.site.runs import in_order
from xconform.reports.site.text import clip, size

_MOST_SHAPES = 14
_AGAINST_A_KERNEL = (
    "performance.against",
    "performance.relative",
    "performance.reduced-precision",
    "performance.fast-path",
    "performance.way-round",
)
_OF_A_MODEL = ("performance.workload", "performance.recorded.")
_OF_AN_OPERATION = "performance.way-round."
_NOT_PLAIN = (*_OF_A_MODEL, _OF_AN_OPERATION)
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


class Time(NamedTuple):
    """The best of a device's own kernels on one shape."""

    layer: str
    """Empty for a size that some other check happened to time."""
    shape: str
    threads: int
    """0 on a device that does not compute on the host's cores."""
    seconds: float
    kernel: str
    quantises_activations: bool = False


def is_timed(case: CaseRecord) -> bool:
    return bool(case.series.get(LAYERS) or case.series.get("throughput") or case.measurements)


def seeks_slow_paths(case: CaseRecord) -> bool:
    """The layers are only recorded, and no time fails them."""
    return not case.requirement.startswith("performance.layers")


def times(entry: Entry) -> dict[str, list[Time]]:
    """By dtype, every shape that was timed, for a comparison with other devices."""
    best: dict[str, dict[object, Time]] = defaultdict(dict)
    for case in entry.cases:
        if case.series and case.dtype and case.kernel in entry.basis:
            own = best[case.dtype]
            for one in _times_of(entry, case):
                key = one.layer, one.shape, min(one.threads, 2)
                if key not in own or one.seconds < own[key].seconds:
                    own[key] = one
    return {dtype: list(best[dtype].values()) for dtype in in_order(best, DTYPES) if best[dtype]}


def _times_of(entry: Entry, case: CaseRecord) -> Iterator[Time]:
    for x in timings_of(case, entry.device) if LAYERS in case.series else ():
        shape = size(x.shape[1:])
        yield Time(x.shape.layer, shape, x.threads, x.seconds, x.kernel, x.quantises_activations)
    if case.requirement.startswith(_OF_A_MODEL):
        return
    operation = case.requirement.partition(_OF_AN_OPERATION)[2]
    threads = int(entry.device.kind == "cpu")
    for point in case.series.get("throughput", ()):
        if (sides := _size(point)) and (tflops := positive(point, "tflops")):
            seconds = positive(point, "seconds") or 2e-12 * math.prod(sides) / tflops
            shape = f"{operation} {size(sides)}".strip()
            if "batch" in (call := str(point.get("call"))):
                shape = clip(call, 120)
            yield Time("", shape, threads, seconds, case.kernel or "")


def by_layer(entry: Entry) -> dict[str, list[Timing]]:
    """By dtype: each kernel's time on each layer."""
    found: dict[str, list[Timing]] = defaultdict(list)
    for case, _ in series_of(entry, LAYERS):
        found[case.dtype or ""] += timings_of(case, entry.device)
    return {dtype: found[dtype] for dtype in in_order(found, DTYPES) if found[dtype]}


def worst_loss(cause: Cause, dtypes: Sequence[str] = ()) -> Race | None:
    """The comparison that it lost by most, in the cases that have no other cause."""
    cases = (x.case for x in cause.failures if x.alone and (x.case.dtype in dtypes or not dtypes))
    lost = (race for case in cases for race in _races_of(case) if race.ratio < 1)
    return min(lost, key=lambda race: race.ratio, default=None)


def by_shape(entry: Entry) -> Speeds:
    """Least work first."""
    found: Speeds = defaultdict(lambda: defaultdict(dict))
    for case, series in series_of(entry, "throughput"):
        if not (case.dtype and case.kernel) or case.requirement.startswith(_NOT_PLAIN):
            continue
        for point in series:
            sides, tflops = _size(point), positive(point, "tflops")
            # The sizes of a batch do not say how much work it is.
            if sides and tflops and "batch" not in str(point.get("call")):
                best = found[case.dtype][sides]
                best[case.kernel] = max(tflops, best.get(case.kernel, 0))
    return {dtype: _some(found[dtype]) for dtype in in_order(found, DTYPES)}


def _some(speeds: dict[Size, dict[str, float]]) -> dict[Size, dict[str, float]]:
    """If there are too many, an even spread over the sizes."""
    sizes = sorted(speeds, key=lambda size: (math.prod(size), size))
    step = max(1, (len(sizes) - 1) / (_MOST_SHAPES - 1))
    chosen = (sizes[round(place * step)] for place in range(min(len(sizes), _MOST_SHAPES)))
    return {size: speeds[size] for size in chosen}


def races(entry: Entry) -> list[Race]:
    cases = (case for case in entry.cases if case.requirement in _AGAINST_A_KERNEL)
    return [race for case in cases for race in _races_of(case)]


def _races_of(case: CaseRecord) -> list[Race]:
    return [
        Race(case, str(point.get("against", "")), _size(point), positive(point, "tflops"), ratio)
        for point in case.series.get("throughput", ())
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
    m, n, k = point.get("m"), point.get("n"), point.get("k")
    if isinstance(m, int) and isinstance(n, int) and isinstance(k, int):
        return (m, n, k) if min(m, n, k) > 0 and max(m, n, k) < 2**63 else ()
    return ()
