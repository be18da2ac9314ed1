"""Gathers evidence for a rule, by trying problems that differ from a failing one in one way."""

from collections.abc import Collection, Mapping
from itertools import combinations, pairwise

from xconform.conformance.engine.explain.minimising import (
    BATCH,
    dimensions,
    length,
    recipe_of,
    resized,
)
from xconform.conformance.engine.explain.rules import POWERS, Evidence, periodic
from xconform.conformance.engine.explain.trials import Trials
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.traits import dropped, profile
from xconform.kernels.layout import round_up
from xconform.reports.model.conditions import Span

# Where a side is 1 or 2, layouts cannot be told apart. No two of these are equal.
_ROOMY = ((6, 5, 4, 3), (7, 5, 4, 3), (5, 6, 4, 3), (3, 2))


class Probe:
    def __init__(self, trials: Trials) -> None:
        self.trials, self.fit = trials, trials.fit
        self.failed: list[Line] = []
        self.passed: list[Line] = []
        self.sparing = trials.like.fatal
        """Whether each failure costs a process or much time, so that few are to be provoked."""

    @property
    def price(self) -> float:
        """Of its smallest failure."""
        return self.trials.prices.of(self.failed[0], screened=False)

    def copy(self) -> "Probe":
        other = Probe(self.trials)
        other.failed, other.passed = list(self.failed), list(self.passed)
        return other

    @property
    def evidence(self) -> Evidence:
        failed = {profile(line.product) for line in self.failed}
        return Evidence(failed, {profile(line.product) for line in self.passed} - failed)

    def run(self, line: Line | None) -> bool | None:
        failed = self.trials.fails(line)
        if line and failed:
            self.failed.append(line)
        elif line and failed is False and self.trials.is_telling(line):
            self.passed.append(line)
        return failed

    def around(self, smallest: Line) -> None:
        self.failed.append(smallest)
        self.sparing |= self.trials.is_dear(smallest)
        self.passed += self.trials.passed_at_other_sizes(smallest)
        if self.trials.spent:
            return
        base = self._roomier(smallest)
        for recipe in dropped(recipe_of(base)):
            self.run(self.trials.line(recipe))
        for axis in (axis for axis in recipe_of(base) if axis in self.fit.operation.axes):
            for choice in list(dict.fromkeys(self.fit.operation.axes[axis]))[
                : 3 if self.sparing else None
            ]:
                self.run(self.trials.line({**recipe_of(base), axis: choice}))
        for side in dimensions(base):
            self.along(base, side)
        # Sides that are equal may have to stay so, and then only both together can be varied.
        for side, twin in combinations(range(BATCH), 2):
            if length(base, side) == length(base, twin) > 0:
                longer = self.trials.line(resized(self.fit, base, side, length(base, side) + 1))
                if not self.trials.fails(longer):
                    self.along(base, side, twin=twin)

    def _roomier(self, line: Line) -> Line:
        for side in dimensions(line):
            own = length(line, side)
            if self.trials.least and side < BATCH:  # the same remainders, and more elements
                lengths: Collection[int] = (own + 64, own + 128, 4 * own, own + 16)
            elif 0 < own <= _ROOMY[side][-1]:
                lengths = (*_ROOMY[side], own + 16, own + 64)
            else:
                continue
            roomier = (self.trials.line(resized(self.fit, line, side, x)) for x in lengths)
            line = next((x for x in roomier if x and self.trials.fails(x)), line)
            self.failed.append(line)
        return line

    def along(self, base: Line, side: int, closely: bool = False, twin: int | None = None) -> None:
        """Vary one dimension, or two alike. All near lengths are tried if some longer ones pass."""
        own, step = length(base, side), (*self.fit.multiples, 1)[side]
        results = {own: True}

        def run(lengths: Collection[int]) -> bool:
            before = len(results)
            for x in (x for x in lengths if x >= 0):
                sides = [side] if twin is None else [side, twin]
                line = self.trials.line(resized(self.fit, base, sides, x))
                failed = self.run(line)
                if line and failed is not None and (failed or self.trials.is_telling(line)):
                    results[length(line, side)] = failed
            return len(results) > before

        run([own - step, own + step, 2 * own + 1, round_up(own + 1, 128), 1, 0])
        if not self.sparing:
            rounder = (round_up(own + 1, power) for power in POWERS[2:8])
            run([*(own + x for x in (2, 3, 5, 16, 64)), *rounder, 2, 3, 4, own // 2, own + 1000])
        if closely or not all(failed for x, failed in results.items() if x > own):
            run([own + x * step for x in range(-16, 35)])
            run([own + x * power for power in POWERS[4:] for x in (1, -1, 2, 3)])
        while run(_doubtful(results, step)):
            pass


def _doubtful(results: Mapping[int, bool], step: int) -> list[int]:
    """The middle of each gap between a length that fails and one that passes."""
    failing = [x for x, failed in results.items() if failed]
    least, most, span = min(failing), max(failing), periodic("", results) or Span("")
    passing = [x for x, failed in results.items() if not failed and span.holds(x)]
    below = max((x for x in passing if x < least), default=0)
    above = min((x for x in passing if x > most), default=most)
    gaps = [
        range(round_up(below + 1, step), least, step),
        range(round_up(most + 1, step), above, step),
    ]
    middles = []
    for gap in gaps:
        halves = (gap[len(gap) // 2 :], gap[: len(gap) // 2][::-1])
        middles += [
            x for half in halves for x in half[:4096] if x not in results and span.holds(x)
        ][:1]
    seen = {x % span.period: failed for x, failed in results.items() if least <= x <= most}
    start = round_up(least, span.period)
    for a, b in pairwise([*sorted(seen), min(seen) + span.period]):
        between = [start + x for x in range(a + 1, b) if x % step == 0]
        if between and seen[a] != seen[b % span.period]:
            middles.append(between[len(between) // 2])
    return middles
