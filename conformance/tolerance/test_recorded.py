"""The GEMMs of a real model, on real numbers."""

from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.gemm.recorded import recorded_problems
from xconform.conformance.tolerance.accuracy import assert_within, relative_l2, stage
from xconform.conformance.tolerance.probing import unsupported_unless
from xconform.kernels import Problem
from xconform.kernels.dtypes import FLOATS


@requirement("tolerance.recorded", dtypes=FLOATS, sizes="recorded", kernels="all")
def test_recorded(case: Case) -> None:
    """The GEMMs recorded from a model are within the bound on normally distributed inputs."""
    for problem in recorded_problems(case):
        case.attempt(problem, _within_bound)
    reason = "an empty product has no values to check"
    unsupported_unless(case, lambda: any(problem.flops for problem in case.problems), reason)


def _within_bound(case: Case, problem: Problem, rng: Generator) -> None:
    staged = stage(case, problem, rng)
    bound = assert_within(case, staged, got := staged.run(case.kernel))
    if bound.expected.any():
        case.record_most("relative L2", relative_l2(got, bound.expected))
