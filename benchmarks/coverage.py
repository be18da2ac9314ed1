"""Scores the plan of a default run on random triggers, with no launch.

python benchmarks/coverage.py [--device=cuda] [--dtype=f32,bf16] [--seed=0] [--triggers=2000]

For each operation and dtype it prints the problems, their nominal seconds, and the share of
triggers with two to five conditions that some problem meets. `plan/coverage.py` says what a
trigger is. These triggers are drawn apart from those that a run reports on.
"""

import argparse
from contextlib import suppress

from tabulate import tabulate

from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.ledger import Ledger
from xconform.conformance.engine.plan import coverage
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.axes import FENCES
from xconform.conformance.engine.subject import Spec
from xconform.devices import Unsupported, registry
from xconform.kernels import DType, Problem
from xconform.kernels.operations import FAMILIES

CONDITIONS = (2, 3, 4, 5)
# These check a few products in a way of their own, and draw nothing.
OWN_CHECKS = ("gemm.errors", "gemm.route.", "tolerance.repeatable", "tolerance.declaration")


class PlanOnly(Ledger):
    def check_all(self, lines, trace=False, size=0):
        self.lines += lines
        return []

    def attempt(self, line, check=None, flagged=False):
        self.lines.append(line)
        return True


def plan(device, operation, dtype, seed):
    """The last case, and the problems of all."""
    case, lines = None, []
    for row in catalogue().values():
        usual = row.level == "quick" and row.sizes not in ("given", "recorded", "problem")
        draws = row.chapter in ("gemm", "tolerance") and not row.id.startswith(OWN_CHECKS)
        mine = row.operation is operation and dtype in row.dtypes and row.per == "dtype"
        if usual and draws and mine and row.kernels != "compiling" and not row.beyond:
            spec = Spec(row, device, device.type, device.kernels()[0], dtype)
            case = Case(spec, Settings(seed=seed))
            case.ledger = PlanOnly(case.ledger.examiner)
            with suppress(Unsupported):
                _ = case.fit
                row.test(case)
                case.finish()
            lines += case.ledger.lines
    return case, lines


def score(device, operation, dtype, seed, count):
    case, lines = plan(device, operation, dtype, seed)
    if not lines:
        return None
    holders = coverage.Holders(line for line in lines if line.memory not in FENCES)
    triggers = (coverage.triggers(case.fit, conditions, count, seed=1) for conditions in CONDITIONS)
    shares = [f"{holders.met(some).bit_count() / len(some):.1%}" for some in triggers]
    seconds = sum(map(case.subject.prices.of, lines))
    return [operation.operation, dtype, len(lines), f"{seconds:.1f}", *shares]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="f32,bf16,w4a16,w8a16,e4m3-block,c64")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--triggers", type=int, default=2000)
    given = parser.parse_args()
    device, dtypes = registry.open_device(given.device), map(DType.parse, given.dtype.split(","))
    rows = [
        score(device, operation, dtype, given.seed, given.triggers)
        for dtype in dtypes
        for operation in (Problem, *FAMILIES)
    ]
    headers = ["operation", "dtype", "problems", "seconds", *map(str, CONDITIONS)]
    print(tabulate(filter(None, rows), headers, disable_numparse=True))


if __name__ == "__main__":
    main()
