"""The table that `--against` prints."""

from collections.abc import Sequence
from statistics import geometric_mean

from tabulate import tabulate

from xconform.reports.model.results import CaseRecord, Point

_HEADERS = ("dtype", "M x N x K", "ms", "TFLOP/s", "its ms", "ratio", "interval", "")


def against_table(cases: Sequence[CaseRecord], least: float | None) -> str:
    """A table for each kernel, and nothing if none was timed."""
    timed: dict[str, list[tuple[str, Point]]] = {}
    for case in cases:
        for point in case.series.get("throughput", []):
            title = f"{case.device}: {case.kernel} against {point['against']}"
            timed.setdefault(title, []).append((str(case.dtype), point))
    return "\n\n".join(_table(title, points, least) for title, points in timed.items())


def _table(title: str, points: list[tuple[str, Point]], least: float | None) -> str:
    rows = [(dtype, *_row(point, least)) for dtype, point in points]
    mean = geometric_mean(float(point["ratio"]) for _, point in points)
    aligned = ("left", "left", "right", "right", "right", "right", "left", "left")
    return (
        f"{title} (a ratio over 1 is faster)\n"
        f"{tabulate(rows, _HEADERS, disable_numparse=True, colalign=aligned)}\n"
        f"geometric mean {mean:.3f}"
    )


def _row(point: Point, least: float | None) -> tuple[str, ...]:
    seconds, theirs, ratio, low, high = (
        float(point[key]) for key in ("seconds", "against seconds", "ratio", "low", "high")
    )
    return (
        f"{point['m']}x{point['n']}x{point['k']}",
        f"{1e3 * seconds:.4g}",
        f"{point['tflops']:.4g}",
        f"{1e3 * theirs:.4g}",
        f"{ratio:.3f}",
        f"{low:.3f} to {high:.3f}",
        "" if not least or low >= least else f"under {least:g}" if high < least else "undecided",
    )
