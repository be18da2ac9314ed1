"""Proposes the rule of a fault from the problems that it has spoiled and spared.

A rule is a conjunction. Its grammar is small: a trait or its absence, a limit or the remainders of
one size, a relation between two sizes, and a limit on a product of sizes.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations, pairwise, permutations

from xconform.reports.model.conditions import (
    DIMENSIONS,
    LONGEST_PERIOD,
    PRODUCTS,
    WITHOUT,
    Profile,
    Relation,
    Span,
    relation_of,
    runs,
    span_of,
)

Rule = tuple[str, ...]

POWERS = [1 << power for power in range(1, LONGEST_PERIOD.bit_length())]
_PERIODS = sorted({1, 3, 5, 7, 10, *POWERS, *(3 * power for power in POWERS[:-2])})
_MOST_RUNS = 3  # of failing remainders; more would only be a list of what was tried
_MOST_CONDITIONS = 9  # likewise
_RELATIONS = [
    *(str(Relation(x, sign, y)) for sign in ("=", "!=") for x, y in combinations("MNK", 2)),
    *(str(Relation(x, sign, y)) for sign in (">", ">=") for x, y in permutations("MNK", 2)),
]


@dataclass
class Evidence:
    failed: set[Profile] = field(default_factory=set)
    passed: set[Profile] = field(default_factory=set)

    def rule(self) -> Rule | None:
        """The fewest conditions that every failure meets and no pass does, if there are any."""
        simple = [*self._traits(), *(str(x) for name in DIMENSIONS for x in self._spans(name))]
        products = [str(span) for name in PRODUCTS for span in self._spans(name)]
        relations = [x for x in _RELATIONS if all(one.meets([x]) for one in self.failed)]
        # Among rules of one length, that of the smaller grammar is the likelier.
        grammars = (simple, [*simple, *relations], [*simple, *relations, *products])
        rules = [rule for rule in map(self._fewest, grammars) if rule is not None]
        return min((x for x in rules if len(x) <= _MOST_CONDITIONS), key=len, default=None)

    def _fewest(self, candidates: Collection[str]) -> Rule | None:
        pool = sorted(candidates, key=_rank)  # among equals, the first is taken
        excludes = {one: {p for p in self.passed if not p.meets([one])} for one in pool}
        chosen, left = [], set(self.passed)
        while left:
            best = max(pool, key=lambda one: len(excludes[one] & left), default=None)
            if best is None or not excludes[best] & left:
                return None
            chosen.append(best)
            left -= excludes[best]
        for one in chosen[::-1]:
            if excludes[one] <= set().union(*(excludes[x] for x in chosen if x != one)):
                chosen.remove(one)
        return tuple(sorted(chosen, key=pool.index))

    def _traits(self) -> list[str]:
        seen = {x.removeprefix(WITHOUT) for one in self.failed | self.passed for x in one.traits}
        both = sorted([*seen, *(WITHOUT + trait for trait in seen)])
        return [one for one in both if all(failed.meets([one]) for failed in self.failed)]

    def _spans(self, name: str) -> Iterator[Span]:
        values = [failed.size(name) for failed in self.failed]
        least, most = min(values), max(values)
        below = max((size for p in self.passed if (size := p.size(name)) < least), default=0)
        if name in PRODUCTS:  # only a few are tried, so a round limit just below them is likelier
            power = 1 << max(least.bit_length() - 1, 0)
            least = min(least, power + 1) if below <= power else least
        elif least == most:
            yield Span(name, least, most)
        elif remainders := periodic(name, self.along(DIMENSIONS.index(name))):
            yield remainders
        if least:
            yield Span(name, least if below else 1)
        if most:
            yield Span(name, most=most)

    def along(self, side: int) -> dict[int, bool]:
        """Whether each length of one dimension failed, where nothing else explains a pass."""
        sizes = {failed.sizes for failed in self.failed}
        rests = {size[:side] + size[side + 1 :] for size in sizes}
        passes = (p.sizes for p in self.passed if p.sizes not in sizes)
        spared = {size[side]: False for size in passes if size[:side] + size[side + 1 :] in rests}
        return spared | {size[side]: True for size in sizes}


def _rank(condition: str) -> tuple[int, int]:
    """What reads best comes first."""
    if span := span_of(condition):
        return 3 if span.name in PRODUCTS else 1, 0
    if relation_of(condition):
        return 1, 0
    late = "unaligned" in condition or "through" in condition or "not contiguous" in condition
    return (4 if condition.startswith(WITHOUT) else 0) + (2 if late else 0), len(condition)


def periodic(name: str, along: Mapping[int, bool]) -> Span | None:
    """The remainders that fail, by the shortest period that fits between the least and the
    greatest length that fails."""
    failing = [length for length, failed in along.items() if failed]
    if len(failing) < 3:  # any two are one period apart
        return None
    inside = {x: failed for x, failed in along.items() if min(failing) <= x <= max(failing)}
    for period in (period for period in _PERIODS if period <= max(failing) - min(failing)):
        seen = {x % period: failed for x, failed in inside.items()}
        if all(seen[x % period] == failed for x, failed in inside.items()):
            gaps = pairwise([*sorted(seen), min(seen) + period])
            between = (x for a, b in gaps if seen[a] and seen[b % period] for x in range(a, b))
            remainders = frozenset(x % period for x in (*between, *failing))
            simple = period > 1 and len(runs(remainders)) <= _MOST_RUNS
            return Span(name, period=period, remainders=remainders) if simple else None
    return None
