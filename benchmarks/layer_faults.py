"""Plants each kind of fault of routed experts and of quantised weights, behind random triggers.

python -m benchmarks.layer_faults [--triggers=3]

A trigger is a dtype and two conditions. The kernel is a user's, and takes every option, which
spreads its problems far thinner than a real kernel's. It gets the rows of a default run.
"""

import argparse
import sys
from random import Random

import pytest

from tests.catching import caught, hasten, rows_beside
from tests.faults.families import fault
from tests.faults.gemm import only
from tests.faults.layers import ROUTED, WEIGHTS

CONDITIONS = (
    {
        "N <= 32": lambda p: p.n <= 32,
        "33 <= N <= 128": lambda p: 33 <= p.n <= 128,
        "N >= 129": lambda p: p.n >= 129,
        "N % 16 = 0": lambda p: p.n % 16 == 0,
        "N % 16 != 0": lambda p: p.n % 16 != 0,
    },
    {
        "M is odd": lambda p: p.m % 2 == 1,
        "M is even": lambda p: p.m % 2 == 0,
        "M < N": lambda p: p.m < p.n,
        "K >= 256": lambda p: p.k >= 256,
    },
)


def is_caught(row, dtype, kind, tests, seed):
    def strikes(problem):
        return all(test(problem) for test in tests)

    def compute(self, problem, values):
        return kind(problem, values) if strikes(problem) else problem.reference(values)

    planted = fault(row, "", dtype, compute=compute, origin="user", **only(strikes))
    return any(caught(planted, one, seed) for one in rows_beside(planted))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triggers", type=int, default=3, help="for each kind")
    count, random, missed = parser.parse_args().triggers, Random(0), 0
    hasten(pytest.MonkeyPatch(), explains=False)
    for row, kinds in (("gemm.routed.options", ROUTED), ("gemm.quantized.options", WEIGHTS)):
        for name, kind in kinds.items():
            for seed in range(count):
                dtype = "w8a16" if "f16" in name else random.choice(("w4a16", "w8a16", "w3a16"))
                trigger = dict(random.choice(list(some.items())) for some in CONDITIONS)
                found = is_caught(row, dtype, kind, trigger.values(), seed)
                missed += not found
                print("caught" if found else "MISSED", name, dtype, *trigger, sep=", ", flush=True)
    print(f"{missed} of {count * (len(ROUTED) + len(WEIGHTS))} were missed")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
