"""Learns the conditions of a fault, by trying problems that differ from its proof in one way."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise, permutations
from typing import Any

from xconform.conformance.engine.fitting import Fit
from xconform.conformance.engine.reducing import changed, dimensions, sized
from xconform.conformance.engine.traits import profile
from xconform.kernels.operation import Recipe
from xconform.reports.model.conditions import (
    DIMENSIONS,
    LONGEST_PERIOD,
    PRODUCTS,
    WITHOUT,
    Profile,
    Span,
    runs,
)

_ROOMY = ((6, 5, 4, 3), (7, 5, 4, 3), (5, 6, 4, 3), (3, 2))
_GLANCE = (0, 1, 2, 3, 4, 7, 8, 16, 17, 31, 32, 33, 64, 65, 127, 128, 129, 256, 257, 1000, 1024)
_GLIMPSE, _FAR = (0, 1, 17, 128, 1025), (4096, 4097)
_POWERS = [1 << power for power in range(1, LONGEST_PERIOD.bit_length())]
_PERIODS = sorted({1, 5, 7, 10, 3, *_POWERS, *(3 * power for power in _POWERS[:-2])})
_MOST_RUNS = 3  # of failing remainders; more would only be a list of what was tried


@dataclass
class Trials:
    """The problems that a fault was seen to spoil, and to spare."""

    failed: set[Profile] = field(default_factory=set)
    passed: set[Profile] = field(default_factory=set)

    def conditions(self, sizes: bool = True) -> tuple[str, ...]:
        """The fewest that every failure meets and that leave out all the passes which they can."""
        if not sizes:
            return self._fewest(())
        # A limit on a product of sizes is the last resort.
        tries = (self._fewest(DIMENSIONS), self._fewest((*DIMENSIONS, *PRODUCTS)))
        return min(tries, key=lambda conditions: len(self.unexplained(conditions)))

    def _fewest(self, sizes: Collection[str]) -> tuple[str, ...]:
        pool = self._traits()
        if sizes:  # among equals, the first is taken
            limits = [str(span) for name in sizes for span in self._spans(name)]
            pool = sorted([*pool, *limits], key=lambda one: _rank(one, limits))
        excludes = {one: {p for p in self.passed if not p.meets([one])} for one in pool}
        chosen, left = [], set(self.passed)
        while (
            pool and excludes[best := max(pool, key=lambda one: len(excludes[one] & left))] & left
        ):
            chosen.append(best)
            left -= excludes[best]
        for one in chosen[::-1]:
            if excludes[one] <= set().union(*(excludes[x] for x in chosen if x != one)):
                chosen.remove(one)
        return tuple(sorted(chosen, key=pool.index))

    def at_failing_sizes(self) -> "Trials":
        """Less the passes that M, N or K may explain, as would a trait that follows from them."""
        sizes = {failed.sizes[:3] for failed in self.failed}
        return Trials(self.failed, {one for one in self.passed if one.sizes[:3] in sizes})

    def unexplained(self, conditions: Collection[str]) -> set[Profile]:
        return {passed for passed in self.passed if passed.meets(conditions)}

    def _traits(self) -> list[str]:
        seen = {t.removeprefix(WITHOUT) for p in self.failed | self.passed for t in p.traits}
        both = sorted([*seen, *(WITHOUT + trait for trait in seen)])
        held = [one for one in both if all(failed.meets([one]) for failed in self.failed)]
        return sorted(held, key=lambda one: _rank(one, ()))

    def _spans(self, name: str) -> Iterator[Span]:
        values = [failed.size(name) for failed in self.failed]
        least, most = min(values), max(values)
        below = max((size for p in self.passed if (size := p.size(name)) < least), default=0)
        if name in PRODUCTS:  # only a few are tried, so a round limit just below them is likelier
            power = 1 << max(least.bit_length() - 1, 0)
            least = min(least, power + 1) if below <= power else least
        elif least == most:
            yield Span(name, least, most)
        else:
            yield from filter(None, [_periodic(name, self.line(DIMENSIONS.index(name)))])
        yield from [Span(name, least if below else 1)] if least else []
        yield from [Span(name, most=most)] if most else []

    def line(self, side: int) -> dict[int, bool]:
        """Whether each length of one dimension failed, where nothing else explains a pass."""
        sizes = {failed.sizes for failed in self.failed}
        rests = {size[:side] + size[side + 1 :] for size in sizes}
        passes = (p.sizes for p in self.passed if p.sizes not in sizes)
        spared = {size[side]: False for size in passes if size[:side] + size[side + 1 :] in rests}
        return spared | {size[side]: True for size in sizes}


def _rank(condition: str, limits: Collection[str]) -> tuple[int, int]:
    """What reads best comes first."""
    if condition in limits:
        return 3 if "*" in condition else 1, 0
    late = "unaligned" in condition or "through" in condition or "not contiguous" in condition
    return (4 if condition.startswith(WITHOUT) else 0) + 2 * late, len(condition)


def _periodic(name: str, line: Mapping[int, bool]) -> Span | None:
    """The remainders that fail, by the shortest period that fits between the ends of the line."""
    failing = [length for length, failed in line.items() if failed]
    if len(failing) < 3:  # any two are one period apart
        return None
    inside = {x: failed for x, failed in line.items() if min(failing) <= x <= max(failing)}
    for period in (period for period in _PERIODS if period <= max(failing) - min(failing)):
        seen = {x % period: failed for x, failed in inside.items()}
        if all(seen[x % period] == failed for x, failed in inside.items()):
            gaps = pairwise([*sorted(seen), min(seen) + period])
            between = (x for a, b in gaps if seen[a] and seen[b % period] for x in range(a, b))
            remainders = frozenset(x % period for x in (*between, *failing))
            simple = period > 1 and len(runs(remainders)) <= _MOST_RUNS
            return Span(name, period=period, remainders=remainders) if simple else None
    return None


class Probe:
    """`fails` says None of a problem that tells nothing: it is too costly, or fails otherwise."""

    def __init__(self, fit: Fit, proof: Any, fails: Callable[[Any], bool | None]) -> None:
        self.fit, self.fails, self.trials = fit, fails, Trials({profile(proof)})
        self.verdicts: dict[Profile, bool | None] = {profile(proof): True}
        self.problems = {profile(proof): proof}
        self.base: Recipe = proof.recipe
        # Where a size is 1 or 2, layouts cannot be told apart, and a wrong answer is often right.
        for side in dimensions(self.base):
            if 0 < (length := profile(proof).sizes[side]) < _ROOMY[side][-1] + 1:
                lengths = (*_ROOMY[side], length + 16, length + 64)
                roomier = (sized(fit, self.base, side, x) for x in lengths)
                self.base = next(filter(self.run, roomier), self.base)
        self.trials.passed.clear()  # those lie on no line through the base
        self.verdicts = {p: failed for p, failed in self.verdicts.items() if failed}

    def run(self, recipe: Recipe) -> bool | None:
        if not (problem := self.fit.takes(recipe)):
            return None
        if (key := profile(problem)) not in self.verdicts:
            self.verdicts[key], self.problems[key] = self.fails(problem), problem
            if self.verdicts[key]:
                self.trials.failed.add(key)
            elif self.verdicts[key] is False and problem.out.size:
                self.trials.passed.add(key)
        return self.verdicts[key]

    def all(self, few: bool) -> Trials:
        """The coarse questions come first. With `few`, as when each costs a process, fewer are."""
        sizes = profile(self.fit.build(self.base)).sizes
        lines: dict[int, dict[int, bool]] = {side: {} for side in dimensions(self.base)}
        for side, line in lines.items():
            self._along(side, line, [sizes[side] + step for step in (0, -1, 1)])
        for recipe in changed(self.fit, self.base, 2 if few else None):
            self.run(recipe)
        for side, line in lines.items():
            self._along(side, line, _GLIMPSE if few else [*_GLANCE, *_FAR[: 2 * (side < 3)]])
        for side, line in lines.items():
            if not all(failed or not length for length, failed in line.items()):
                steps = [*range(-16, 35), *(x * p for p in _POWERS[4:] for x in (1, -1, 2, 3))]
                self._along(side, line, [sizes[side] + step for step in steps])
                while self._along(side, line, _doubtful(line, (*self.fit.multiples, 1)[side])):
                    pass
        # Only trading one dimension for another tells two limits from one on their product.
        limited = [side for side, line in lines.items() if side < 3 and _has_limit(line)]
        for shorter, longer in permutations(limited, 2):
            failing = [x for x, failed in lines[shorter].items() if failed]
            for length in {max(min(failing) // 2, 1), 2 * max(failing)}:
                traded = sized(self.fit, self.base, shorter, length)
                other = sizes[longer] * sizes[shorter] // length + (length < sizes[shorter])
                self.run(sized(self.fit, traded, longer, max(other, 1)))
        return self.trials

    def _along(self, side: int, line: dict[int, bool], lengths: Collection[int]) -> bool:
        """Whether the line has grown."""
        before = len(line)
        for length in (length for length in lengths if length >= 0):
            recipe = sized(self.fit, self.base, side, length)
            if (failed := self.run(recipe)) is not None:
                problem = self.fit.build(recipe)
                line |= {profile(problem).sizes[side]: failed} if failed or problem.out.size else {}
        return len(line) > before


def _has_limit(line: Mapping[int, bool]) -> bool:
    failing = [length for length, failed in line.items() if failed]
    return bool(failing) and any(x and not min(failing) <= x <= max(failing) for x in line)


def _doubtful(line: Mapping[int, bool], step: int) -> list[int]:
    """The middle of each gap between a length that fails and one that passes."""
    if not (failing := [length for length, failed in line.items() if failed]):
        return []
    least, most, span = min(failing), max(failing), _periodic("", line) or Span("")
    passing = [x for x, failed in line.items() if not failed and span.holds(x)]
    below = max((x for x in passing if x < least), default=0)
    above = min((x for x in passing if x > most), default=most)
    gaps = [
        [x for x in lengths if x % step == 0 and x not in line and span.holds(x)]
        for lengths in (range(below + 1, least), range(most + 1, above))
    ]
    seen = {x % span.period: failed for x, failed in line.items() if least <= x <= most}
    start = -(-least // span.period) * span.period
    for a, b in pairwise([*sorted(seen), min(seen) + span.period]):
        if seen[a] != seen[b % span.period]:
            gaps.append([start + x for x in range(a + 1, b) if x % step == 0])
    return [gap[len(gap) // 2] for gap in gaps if gap]
