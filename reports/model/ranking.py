"""Ranks the devices of several runs by their times on the fixed list of layers."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from math import inf
from statistics import geometric_mean
from typing import NamedTuple

from xconform.reports.model.results import CaseRecord, DeviceRecord, Point, Results

LAYERS, LEFT_OUT = "layers", "layers left out"
"""The names of the two series. docs/formats.md describes their points."""


class Shape(NamedTuple):
    layer: str
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Timing:
    """One kernel's time on one layer."""

    shape: Shape
    kernel: str
    problem: str
    """Its line, which has what the kernel chose: the type of the activations, for example."""
    threads: int
    """0 on any device but a CPU."""
    seconds: float
    tflops: float
    gigabytes_per_second: float
    share: float | None
    """Of the device's measured limit, if there is one."""
    limit: str
    """Which limit that is: `memory` or `arithmetic`."""
    quantises_activations: bool
    """Whether the kernel rounds A to 8 bits first, and so buys speed with accuracy."""


@dataclass(frozen=True)
class Row:
    run: Results
    device: DeviceRecord
    timings: dict[Shape, Timing]
    """The fastest on each shape that it has, shared or not."""
    slowdown: float | None
    """How many times as long as the first row it takes, as a geometric mean of the shared shapes.

    None if it has no timing, or if no shape is shared."""


@dataclass(frozen=True)
class Ranking:
    shapes: list[Shape]
    """Those that every row with a timing has. Only they decide the order."""
    rows: list[Row]
    """The fastest first. A device with no timing in this dtype comes last."""


def rank(
    runs: Iterable[Results], dtype: str, layers: Collection[str] = (), threaded: bool = False
) -> Ranking:
    """A row for each device of each run, on all layers or on those that are named.

    A CPU is ranked by its times on one thread or, if `threaded`, on all. A device's own library
    stands for it where it has one, and a user's kernel never does.
    """
    entries = [
        (run, device, _fastest(run, device, dtype, layers, threaded))
        for run in runs
        for device in run.devices
    ]
    timed = [timings for _, _, timings in entries if timings]
    shapes = [x for x in (timed[0] if timed else ()) if all(x in timings for timings in timed)]
    means = [
        geometric_mean(timings[shape].seconds for shape in shapes) if shapes and timings else inf
        for _, _, timings in entries
    ]
    rows = [
        Row(*entry, slowdown=None if mean == inf else mean / min(means))
        for entry, mean in zip(entries, means, strict=True)
    ]
    return Ranking(shapes, sorted(rows, key=lambda row: (not row.timings, row.slowdown or inf)))


def _fastest(
    run: Results, device: DeviceRecord, dtype: str, layers: Collection[str], threaded: bool
) -> dict[Shape, Timing]:
    origins = {name: kernel.origin for name, kernel in device.kernels.items()}
    wanted = "vendor" if "vendor" in origins.values() else "reference"
    found: dict[Shape, Timing] = {}
    for case in run.cases:
        if (case.device, case.dtype, origins.get(case.kernel or "")) != (device.id, dtype, wanted):
            continue
        for timing in timings_of(case, device):
            shape = timing.shape
            if timing.threads and (timing.threads > 1) != threaded:
                continue
            is_faster = shape not in found or timing.seconds < found[shape].seconds
            if is_faster and (shape.layer in layers or not layers):
                found[shape] = timing
    return found


def timings_of(case: CaseRecord, device: DeviceRecord) -> Iterator[Timing]:
    """Those of one case. A point that lacks its shape or its time is passed over."""
    kernel = device.kernels.get(case.kernel or "")
    declared = kernel.arithmetic.get(case.dtype or "", {}) if kernel else {}
    for point in case.series.get(LAYERS, ()):
        match point:
            case {"layer": str(layer), "m": int(m), "n": int(n), "k": int(k)}:
                if seconds := _positive(point, "seconds"):
                    yield Timing(
                        shape=Shape(layer, m, n, k),
                        kernel=case.kernel or "",
                        problem=str(point.get("problem", "")),
                        threads=int(_positive(point, "threads")),
                        seconds=seconds,
                        tflops=_positive(point, "tflops"),
                        gigabytes_per_second=_positive(point, "GB/s"),
                        share=_positive(point, "share") or None,
                        limit=str(point.get("limit", "")),
                        quantises_activations=not declared.get("keeps_activations", True),
                    )


def _positive(point: Point, key: str) -> float:
    value = point.get(key)
    return float(value) if isinstance(value, int | float) and 0 < value < inf else 0.0
