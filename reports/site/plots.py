"""Lays out log-log line plots for the SVG template."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

LEFT, RIGHT, TOP, BOTTOM = 48, 306, 10, 150
_MOST_TICKS = 5

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Line:
    name: str
    points: Points
    bound: Points = ()


@dataclass(frozen=True)
class Axis:
    """A logarithmic scale from `base**low` at pixel `start` to `base**high` at `end`."""

    base: int
    low: int
    high: int
    start: int
    end: int

    @staticmethod
    def around(values: Sequence[float], base: int, start: int, end: int) -> Axis:
        low = math.floor(round(math.log(min(values), base), 6))
        high = math.ceil(round(math.log(max(values), base), 6))
        return Axis(base, low, max(high, low + 1), start, end)

    def place(self, value: float) -> float:
        share = (math.log(value, self.base) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> Mapping[str, float]:
        step = math.ceil((self.high - self.low) / _MOST_TICKS)
        values = [float(self.base) ** power for power in range(self.low, self.high + 1, step)]
        if self.base == 10 and self.high - self.low <= 2:
            values += [value * factor for value in values[:-1] for factor in (2, 5)]
        return {_label(value, self.base): self.place(value) for value in values}


@dataclass(frozen=True)
class Plot:
    title: str
    lines: Sequence[Line]
    x: Axis
    y: Axis


def plot(title: str, lines: Sequence[Line]) -> Plot:
    xs, ys = zip(*(p for line in lines for p in (*line.points, *line.bound)), strict=True)
    return Plot(title, lines, Axis.around(xs, 2, LEFT, RIGHT), Axis.around(ys, 10, BOTTOM, TOP))


def _label(value: float, base: int) -> str:
    if base == 2 and 1 <= value < 1e10:
        return f"{value:.0f}"
    return f"{value:g}" if 0.001 <= value < 1e6 else f"{value:.0e}".replace("e-0", "e-")
