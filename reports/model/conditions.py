"""Conditions on problems, in the words that findings and baselines hold.

One is a trait ("A column-major"), its absence ("without a bias"), a limit on a size ("K >= 33",
"M*N <= 4096", "M = 257"), its remainders ("M % 16 = 3", "K % 32 != 0", "N % 128 in 1-80,96"),
or a relation between two sizes ("M = N", "M > K").
"""

import operator
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import groupby
from math import lcm, prod
from typing import NamedTuple

DIMENSIONS = ("M", "N", "K", "batch")
PRODUCTS = ("M*N", "M*K", "N*K", "M*N*K")
WITHOUT = "without "
NO_RULE, SOMETIMES = "no rule found", "only sometimes"
VAGUE = (NO_RULE, SOMETIMES, "at some sizes")
"""They stand in the place of a rule. Results of format 2 have the last for the first."""
SOME_VALUES = "with some values"
"""Each problem inside the rule fails on some of its data, and passes on other data."""
LONGEST_PERIOD, _ENDLESS = 4096, 2**80

_NAME = r"(batch|[mnk](?:\*[mnk]){0,2})"
_LIMIT = re.compile(_NAME + r"(>=|<=|==?)(\d{1,20})")
_REMAINDER = re.compile(_NAME + r"%(\d{1,4})(==?|!=|in)(\d{1,4}(?:[-,]\d{1,4})*)")
_RELATION = re.compile(r"([mnk])(>=|<=|==?|!=|>|<)([mnk])")
COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
}


class Profile(NamedTuple):
    """All that conditions can ask of a problem."""

    sizes: tuple[int, ...]
    """By `DIMENSIONS`."""
    traits: frozenset[str]
    """Where strides can be read both ways, it has a trait and its absence too."""

    def size(self, name: str) -> int:
        return prod(self.sizes[DIMENSIONS.index(part)] for part in name.split("*"))

    def meets(self, conditions: Iterable[str]) -> bool:
        return all(map(self._meets, conditions))

    def _meets(self, condition: str) -> bool:
        if span := span_of(condition):
            return span.holds(self.size(span.name))
        if relation := relation_of(condition):
            return COMPARISONS[relation.sign](self.size(relation.left), self.size(relation.right))
        if condition in self.traits or condition == SOME_VALUES:
            return True
        return condition.startswith(WITHOUT) and condition[len(WITHOUT) :] not in self.traits


class Span(NamedTuple):
    """The values that one size may have."""

    name: str
    least: int = 0
    most: int = _ENDLESS
    period: int = 1
    remainders: frozenset[int] = frozenset([0])

    def holds(self, value: int) -> bool:
        return self.least <= value <= self.most and value % self.period in self.remainders

    def __str__(self) -> str:
        if self.period == 1:
            sign = "=" if self.least == self.most else ">=" if self.least else "<="
            return f"{self.name} {sign} {self.least or self.most}"
        name, others = f"{self.name} % {self.period}", set(range(self.period)) - self.remainders
        if len(self.remainders) == 1:
            return f"{name} = {min(self.remainders)}"
        if len(others) == 1:
            return f"{name} != {min(others)}"
        parts = (f"{low}-{high}" if high > low else f"{low}" for low, high in runs(self.remainders))
        return f"{name} in {','.join(parts)}"


class Relation(NamedTuple):
    """How two of M, N and K compare."""

    left: str
    sign: str
    right: str

    def __str__(self) -> str:
        return " ".join(self)


@cache
def relation_of(condition: str) -> Relation | None:
    """In one spelling: "n<m" is "M > N"."""
    if not (found := _RELATION.fullmatch("".join(condition.lower().split()))):
        return None
    left, sign, right = found[1].upper(), found[2].replace("==", "="), found[3].upper()
    if sign.startswith("<"):
        return Relation(right, sign.replace("<", ">"), left)
    if sign in ("=", "!="):
        left, right = sorted((left, right), key="MNK".find)
    return Relation(left, sign, right)


def runs(numbers: Collection[int]) -> list[tuple[int, int]]:
    """The first and last of each stretch of consecutive numbers."""
    stretches = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    return [(run[0][1], run[-1][1]) for run in (list(group) for _, group in stretches)]


@cache
def span_of(condition: str) -> Span | None:
    """None for a condition that is not about a size. Raises `ValueError` for a garbled one."""
    text = "".join(condition.lower().split())
    if not (found := _LIMIT.fullmatch(text) or _REMAINDER.fullmatch(text)):
        if re.match(_NAME + "[%<>=!]", text) and not relation_of(condition):
            raise ValueError(f"{condition!r} is not a condition such as 'K >= 33' or 'M % 16 = 3'")
        return None
    name = (
        found[1] if found[1] == "batch" else "*".join(sorted(found[1].upper()[::2], key="MNK".find))
    )
    if found.re is _LIMIT:
        sign, value = found[2], int(found[3])
        return Span(name, 0 if sign == "<=" else value, _ENDLESS if sign == ">=" else value)
    if not 0 < (period := int(found[2])) <= LONGEST_PERIOD:
        raise ValueError(f"in {condition!r}, the divisor is not from 1 to {LONGEST_PERIOD}")
    ends = [part.split("-") for part in found[4].split(",")]
    listed = frozenset(x for end in ends for x in range(int(end[0]), int(end[-1]) + 1))
    chosen = frozenset(range(period)) - listed if found[3] == "!=" else listed
    return Span(name, period=period, remainders=chosen)


def implies(narrow: tuple[str, ...], wide: tuple[str, ...]) -> bool:
    """Whether every problem that meets `narrow` meets `wide`."""
    for one in wide:
        if span := span_of(one):
            least, most, remainders = _reach(narrow, span.name, span.period)
            if least < span.least or most > span.most or not remainders <= span.remainders:
                return False
        elif relation := relation_of(one):
            if relation not in map(relation_of, narrow):
                return False
        elif one.strip().lower() not in map(str.lower, narrow):
            return False
    return True


@cache
def _reach(conditions: tuple[str, ...], name: str, divisor: int) -> tuple[int, int, set[int]]:
    """The least and the greatest value that conditions leave a size, and its remainders."""
    spans = [span for span in map(span_of, conditions) if span]
    own = [span for span in spans if span.name == name]
    least, most = _ends(spans, name)
    if "*" in name:
        parts = [_ends(spans, part) for part in name.split("*")]
        least = max(least, prod(max(low, 1) for low, _ in parts))
        most = min(most, prod(high for _, high in parts))
    period = min(lcm(divisor, *(span.period for span in own)), 16 * LONGEST_PERIOD)
    # One period from each end has every remainder, and the least and the greatest value.
    ends = [*range(least, least + period), *range(max(most - period + 1, least), most + 1)]
    values = [x for x in ends if x <= most and all(span.holds(x) for span in own)]
    return min(values, default=_ENDLESS), max(values, default=0), {x % divisor for x in values}


def _ends(spans: Sequence[Span], name: str) -> tuple[int, int]:
    own = [Span(name), *(span for span in spans if span.name == name)]
    return max(span.least for span in own), min(span.most for span in own)


def positive_conditions(conditions: Iterable[str]) -> list[str]:
    """Those that say where a fault is, less those that only say where it was not seen."""
    return [one for one in conditions if not one.startswith(WITHOUT) and one != "K >= 1"]
