"""The table that a run prints for the GEMMs of a recording, a log or a trace."""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import fill

from tabulate import tabulate

from xconform.reports.gate.terminal import wrap
from xconform.reports.model.results import CaseRecord

_HEADERS = ("dtype", "M x N x K", "calls", "ms each", "share", "fastest other way", "its ms")
_ALIGNED = ("left", "left", "right", "right", "right", "left", "right")
_MOST_ROWS, _WIDEST_WAY = 30, 24


@dataclass(frozen=True)
class _Row:
    dtype: str
    product: str
    calls: int
    seconds: float
    other: str
    """Empty if there is no other way."""
    other_seconds: float

    @property
    def total(self) -> float:
        return self.calls * self.seconds


def workload_table(cases: Sequence[CaseRecord], products: int) -> str:
    """A table for each kernel that timed any of the workload's `products`, the costliest first."""
    timed: dict[str, list[_Row]] = {}
    for case in cases:
        for point in (x for x in case.series.get("throughput", []) if "calls" in x):
            row = _Row(
                str(case.dtype),
                str(point["product"]),
                int(point["calls"]),
                float(point["seconds"]),
                "" if point["against"] == "itself" else str(point["against"]),
                float(point["against seconds"]),
            )
            timed.setdefault(f"{case.device}: {case.kernel}", []).append(row)
    return "\n\n".join(_table(title, rows, products) for title, rows in timed.items())


def _table(title: str, rows: list[_Row], products: int) -> str:
    rows = sorted(rows, key=lambda row: -row.total)
    total = sum(row.total for row in rows)
    cells = [_cells(row, total) for row in rows[:_MOST_ROWS]]
    if rest := rows[_MOST_ROWS:]:
        calls, share = sum(row.calls for row in rest), _share(sum(x.total for x in rest), total)
        cells.append(("", f"{len(rest):,} more", f"{calls:,}", "", share, "", ""))
    best = sum(
        row.calls * min(row.seconds, row.other_seconds) if row.other else row.total for row in rows
    )
    lines = [
        wrap(f"{title}, on the workload (warm caches; one thread on a CPU)"),
        tabulate(cells, _HEADERS, disable_numparse=True, colalign=_ALIGNED),
        f"{_ms(total)} ms in all; {_ms(best)} ms with the faster of the two ways for each",
    ]
    if untimed := products - len(rows):
        lines.append(f"Not timed, and in no total: {untimed:,} of {products:,} products")
    return "\n".join(lines)


def _cells(row: _Row, total: float) -> tuple[str, ...]:
    other = ("none", "")
    if row.other:
        other = (fill(wrap(row.other), _WIDEST_WAY), _ms(row.other_seconds))
    share = _share(row.total, total)
    return (row.dtype, row.product, f"{row.calls:,}", _ms(row.seconds), share, *other)


def _share(seconds: float, total: float) -> str:
    return f"{seconds / total:.1%}" if total else ""


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:.3g}" if seconds < 0.1 else f"{1e3 * seconds:,.0f}"
