"""The speed of one call as a ratio to another's, with a confidence interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import comb
from random import Random
from statistics import geometric_mean, median
from time import perf_counter

Sample = Callable[[], float]
"""Times a call anew, in seconds."""

FEWEST_ROUNDS = 12  # the fewest that can all fall on one side with a chance under _TAIL
_MOST_ROUNDS, _ROUNDS_A_LOOK = 400, 4
_EARLY_ROUNDS, _AMPLY = 5, 1.3  # most comparisons are far from their threshold
_DIRE_ROUNDS, _DIRE = 3, 0.1  # and a path that is far too slow is costly to time
_TAIL = 3e-4  # the chance, at each look, that the true ratio is past one end of the interval
_RESOLUTION = (
    1.005  # placement in memory and the like move a ratio this much, and never average out
)
_NARROW = 1.011


@dataclass(frozen=True)
class Ratio:
    """Higher is faster."""

    value: float
    low: float
    high: float
    best: float
    """The ratio of the two fastest samples, which a busy machine disturbs least."""
    seconds: float
    yardstick_seconds: float
    """For as much work. Both times are those of the median round, so `value` is their ratio."""
    rounds: int
    """With fewer than `FEWEST_ROUNDS`, `low` and `high` are just the range that was seen."""
    unrest: float = 0.0
    """The share by which the best time of either call is under its usual one."""
    work: float = 1.0
    """How many times the work of one call of the yardstick the subject does."""

    def reaches(self, least: float) -> bool:
        return self.low >= least

    def misses(self, least: float) -> bool:
        return max(self.high, self.best) < least


def measure(
    subject: Sample,
    yardstick: Sample,
    random: Random,
    *,
    work: float = 1.0,
    least: float = 0.0,
    polish: float = 0.0,
    patience: float = 3.0,
) -> Ratio:
    """Sample until the ratio is clear of `least`, or for `patience` seconds.

    `work` is how many times the yardstick's work the subject does. Up to `polish` seconds go into
    a narrow interval. However slow the calls, a threshold gets the rounds that a miss takes.
    """
    began = perf_counter()
    rounds: list[tuple[float, float]] = []
    while True:
        rounds.append(_round(subject, yardstick, random))
        spent, count = perf_counter() - began, len(rounds)
        if not least and spent > patience:
            return _ratio(rounds, work)
        if count == _DIRE_ROUNDS and (ratio := _ratio(rounds, work)).misses(min(least, _DIRE)):
            return ratio
        if count == _EARLY_ROUNDS and not polish:
            ratio = _ratio(rounds, work)
            if ratio.reaches(_AMPLY * least):
                return ratio
        elif count >= FEWEST_ROUNDS and not count % _ROUNDS_A_LOOK:
            ratio = _ratio(rounds, work)
            clear = ratio.reaches(least) or ratio.misses(least)
            narrow = ratio.high <= _NARROW * ratio.low or spent > polish
            if (clear and narrow) or spent > patience or count >= _MOST_ROUNDS:
                return ratio


def _round(subject: Sample, yardstick: Sample, random: Random) -> tuple[float, float]:
    """The better of two times for each. A coin picks ABBA or BAAB, so no drift favours either."""
    if swapped := random.random() < 0.5:
        subject, yardstick = yardstick, subject
    first, second, third, fourth = subject(), yardstick(), yardstick(), subject()
    outer, inner = min(first, fourth), min(second, third)
    return (inner, outer) if swapped else (outer, inner)


def _ratio(rounds: Sequence[tuple[float, float]], work: float) -> Ratio:
    """The median, and the sign test's interval, which assumes nothing about the noise."""
    rounds = sorted(rounds, key=lambda times: times[1] / times[0])
    count, ratios = len(rounds), [work * theirs / ours for ours, theirs in rounds]
    central = rounds[(count - 1) // 2], rounds[count // 2]
    seconds, others = (geometric_mean(times) for times in zip(*central, strict=True))
    middle = work * others / seconds
    tails = accumulate(comb(count, below) / 2**count for below in range(count // 2))
    outside = max(sum(tail <= _TAIL for tail in tails) - 1, 0)
    ours, theirs = zip(*rounds, strict=True)
    return Ratio(
        value=middle,
        low=min(ratios[outside], middle / _RESOLUTION),
        high=max(ratios[-1 - outside], middle * _RESOLUTION),
        best=work * min(theirs) / min(ours),
        seconds=seconds,
        yardstick_seconds=work * others,
        rounds=count,
        unrest=max(1 - min(times) / median(times) for times in (ours, theirs)),
        work=work,
    )
