"""Pairs of random faults, with which to try the gate. `python -m tests.gate.pairs 200` tries many.

The first of a pair is accepted. It must then be green, and anything worse must be red.
"""

import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from tests.doubles import NumpyDevice, NumpyKernel
from tests.gate.samples import searched, searching
from xconform.kernels import Pace
from xconform.reports.gate import diff, judging
from xconform.reports.gate.accepting import accept
from xconform.reports.gate.baseline import Baseline

ROWS = ("gemm.state.buffers", "gemm.combined", "tolerance.bound.mixed-scales")
EFFORT, SEEDS, LONGEST = 4, 8, 128


class Launch(NamedTuple):
    """All that a fault can depend on."""

    m: int
    n: int
    k: int
    largest: float
    """Of the elements of A."""
    zeros: float
    """Their share among those."""
    again: bool
    """Whether the launch before had the same size."""
    luck: float
    """From 0 to 1, and new at each launch."""


class Fault(NamedTuple):
    name: str
    strikes: Callable[[Launch], bool]
    place: int = -1
    """The row and the column of the element that it spoils."""
    amount: int = 1


class Faulty(NumpyKernel):
    """Takes only small products, so that explaining a fault is quick."""

    def __init__(self, faults, luck):
        self.faults, self.random, self.size, self.launches = faults, Random(luck), None, []

    def pace(self, dtype):
        return Pace(gflops=20, launch=0.025)

    def refuses(self, problem):
        return "too large" if max(problem.size) > LONGEST or problem.batches > 6 else None

    def store(self, call, result):
        a, size = np.abs(self.load(call, "a")), call.problem.size
        again, self.size = self.size == size, size
        if np.size(result) and a.size and np.isfinite(result).all():
            launch = Launch(*size, a.max(), np.mean(a == 0), again, self.random.random())
            self.launches.append(launch)
            result, scale = np.array(result), 1 + np.abs(result).max()
            for fault in (fault for fault in self.faults if fault.strikes(launch)):
                result.flat[fault.place] += fault.amount * scale
        super().store(call, result)


def by_rule(random):
    """Sizes in a form that can be learnt. Like each kind, it gives a fault and a wider one."""
    side, other = random.sample(range(3), 2)
    period, least = random.choice((4, 8, 16)), random.randint(8, 60)
    left, name = random.randrange(period), "MNK"[side]
    return random.choice(
        [
            (
                f"{name} % {period} = {left}",
                lambda x: x[side] % period == left,
                lambda x: x[side] % (period // 2) == left % (period // 2),
            ),
            (f"{name} >= {least}", lambda x: x[side] >= least, lambda x: x[side] >= least * 2 // 3),
            (
                f"{name} % {period} = {left} and {'MNK'[other]} >= {least}",
                lambda x: x[side] % period == left and x[other] >= least,
                lambda x: x[side] % period == left,
            ),
            (
                f"{name} = {'MNK'[other]}",
                lambda x: x[side] == x[other],
                lambda x: abs(x[side] - x[other]) <= 1,
            ),
        ]
    )


def by_no_rule(random):
    salt, share = random.randrange(1000), random.choice((3, 6, 12))

    def mixed(x):
        return zlib.crc32(f"{salt} {x.m} {x.n} {x.k}".encode()) % 100

    return f"{share}% of sizes", lambda x: mixed(x) < share, lambda x: mixed(x) < share + 3


def by_values(random):
    if random.random() < 0.5:
        least = random.choice((0.5, 0.7))
        return f"over {least:.0%} zeros", lambda x: x.zeros > least, lambda x: x.zeros > least - 0.2
    least = 10 ** random.randint(2, 4)
    return f"a value over {least}", lambda x: x.largest > least, lambda x: x.largest > least / 10


def by_state(random):
    side, period = random.randrange(3), random.choice((2, 3))
    name = f"the same size again, and {'MNK'[side]} % {period} = 1"
    return name, lambda x: x.again and x[side] % period == 1, lambda x: x.again


def by_chance(random):
    """Chance is told only by counts, so the wider one comes five times as often."""
    low, share = random.uniform(0, 0.4), 1 / random.randint(9, 13)
    return (
        f"one launch in {1 / share:.0f}",
        lambda x: low < x.luck < low + share,
        lambda x: low < x.luck < low + 5 * share,
    )


KINDS = (by_rule, by_no_rule, by_values, by_state, by_chance)


def run(faults, seed, baseline=None, luck=0):
    return searching(NumpyDevice(kernel=Faulty(faults, luck)), ROWS, seed, baseline, EFFORT)


@cache
def plan(seed):
    """The launches of a run in which nothing fails."""
    searched(NumpyDevice(kernel=(kernel := Faulty([], 0))), ROWS, seed, None, EFFORT)
    return kernel.launches


def drawn(kind, random, seed):
    """A fault that the plan meets, and a wider one that it meets more often."""
    while True:
        name, narrow, wide = kind(random)
        if 0 < sum(map(narrow, plan(seed))) < sum(map(wide, plan(seed))):
            fault = Fault(name, narrow, random.choice((0, -1)), random.randint(1, 3))
            return fault, fault._replace(name=f"wider than {name}", strikes=wide)


def trial(number, folder):
    """For each run of one pair: what it tries, and what is wrong with the verdicts, if anything."""
    random, seed = Random(number), number % SEEDS
    kinds = KINDS[number % len(KINDS)], KINDS[number // len(KINDS) % len(KINDS)]
    (first, wider), (second, frequent) = (drawn(kind, random, seed) for kind in kinds)
    if kinds == (by_chance, by_chance):
        second = frequent
    *_, base = run([first], seed)
    accept([base], path := folder / f"{number}.toml", Baseline())
    baseline = Baseline.load([path])
    tries = {
        "the same seed": ([first], seed, False),
        "a second fault": ([first, second], seed, True),
        "a wider fault": ([wider], seed, True),
        "another answer": ([first._replace(amount=first.amount + 2)], seed, True),
    }
    sightings = [one for case in base.cases for one in case.findings]
    if kinds[0] is by_rule and all(one.confirmed for one in sightings):
        tries["another seed"] = [first], seed + SEEDS, False
    for luck, (what, (faults, seed, is_red)) in enumerate(tries.items(), 1):
        for results in run(faults, seed, baseline, luck):
            verdicts = {
                "diff": diff.compare(base, results),
                "run": judging.judge([results], baseline),
            }
            if is_red and all(found.reasons() for found in verdicts.values()):
                break
        wrong = [
            f"{command} is {'green' if is_red else 'red'} with {[x.name for x in faults]}: "
            f"{[(x.subject, x.detail) for x in found.changes if x.kind.red]}"
            for command, found in verdicts.items()
            if bool(found.reasons()) != is_red
        ]
        yield what, wrong


def main(count, first=0):
    tried, missed = Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(first, first + count):
            for what, wrong in trial(number, Path(folder)):
                tried[what] += 1
                missed[what] += bool(wrong)
                for text in wrong:
                    print(f"pair {number}, {what}: {text}", flush=True)
    for what in tried:
        print(f"{what}: {tried[what] - missed[what]} of {tried[what]} right")
    return int(missed.total() > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
