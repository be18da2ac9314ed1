"""Picks out of a device's cases the figures that its page shows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from xconform.reports.model.results import DTYPES, CaseRecord, Point, Value
from xconform.reports.site.entries import Entry
from xconform.reports.site.plots import Line, Plot, Points, plot
from xconform.reports.site.runs import chapter, in_order

_MOST_PLOTS, _MOST_LINES = 16, 6

# Each column of the arithmetic table: its measurement, and the field that declares it.
COLUMNS = {
    "input bits": "input_bits",
    "accumulator bits": "accumulator_bits",
    "keeps subnormal inputs": "subnormals",
    "exact sums": "exact_sums",
    "rounds to nearest": None,
    "same bits each run": None,
    "batch invariant": None,
    "relative L2": None,
    "share of bound": None,
}


@dataclass(frozen=True)
class Reading:
    measured: Value | None
    declared: Value | None

    @property
    def short(self) -> bool:
        measured, declared = self.measured, self.declared
        return (
            isinstance(measured, int | float) and isinstance(declared, int) and measured < declared
        )


def arithmetic(entry: Entry) -> dict[str, dict[str, list[Reading]]]:
    """By kernel and dtype, a reading for each of `COLUMNS`."""
    measured: dict[str, dict[str, dict[str, Value]]] = defaultdict(dict)
    for name, kernel in entry.kernels.items():
        measured[name] = {dtype: {} for dtype in kernel.arithmetic}
    for case in entry.cases:
        if case.kernel and case.dtype and case.measurements and chapter(case) == "tolerance":
            own = measured[case.kernel].setdefault(case.dtype, {})
            shares = [positive(m, "share of bound") for m in (own, case.measurements)]
            own |= case.measurements
            if any(shares):
                own["share of bound"] = max(shares)
    return {
        name: {
            dtype: _readings(by_dtype[dtype], entry.kernels[name].arithmetic.get(dtype, {}))
            for dtype in in_order(by_dtype, DTYPES)
        }
        for name, by_dtype in measured.items()
        if by_dtype
    }


def _readings(measured: Mapping[str, Value], declared: Mapping[str, Value]) -> list[Reading]:
    return [Reading(measured.get(name), declared.get(f or "")) for name, f in COLUMNS.items()]


def error_plots(entry: Entry) -> list[Plot]:
    lines = defaultdict(list)
    for case, series in series_of(entry, "error against K"):
        error, bound = (
            _drawable([(positive(point, "k"), positive(point, y)) for point in series])
            for y in ("error", "bound")
        )
        lines[case.dtype or "any dtype"].append(Line(case.kernel or "device", error, bound))
    return _plots(lines)


def _plots(lines: Mapping[str, Sequence[Line]]) -> list[Plot]:
    """A plot for each dtype, with the line of each kernel that spans the widest range."""
    plots = []
    for dtype in in_order(lines, DTYPES)[:_MOST_PLOTS]:
        widest: dict[str, Line] = {}
        for line in lines[dtype]:
            if line.points or line.bound:
                widest[line.name] = max(widest.get(line.name, line), line, key=_span)
        if widest:
            plots.append(plot(dtype, list(widest.values())[:_MOST_LINES]))
    return plots


def _span(line: Line) -> float:
    points = line.points or line.bound
    return points[-1][0] / points[0][0]


def libraries(entry: Entry) -> list[tuple[str, float]]:
    """Each library and its bytes, largest first."""
    sizes = {
        str(point.get("name", "")): positive(point, "bytes")
        for _, series in series_of(entry, "libraries")
        for point in series
    }
    return sorted(((name, size) for name, size in sizes.items() if size), key=lambda p: -p[1])


def series_of(entry: Entry, name: str) -> Iterator[tuple[CaseRecord, list[Point]]]:
    return ((case, case.series[name]) for case in entry.cases if name in case.series)


def _drawable(points: Points) -> Points:
    return sorted(point for point in points if all(point))


def positive(values: Mapping[str, Value], name: str) -> float:
    """The named value, or 0 if it has no place on a logarithmic scale."""
    value = values.get(name)
    return float(value) if isinstance(value, (int, float)) and 1e-99 < value < 1e99 else 0.0
