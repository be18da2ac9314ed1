"""The GEMMs of a real model."""

from dataclasses import replace
from math import copysign

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.space.line import Line
from xconform.conformance.gemm.recorded import recorded_problems


@requirement("gemm.recorded", sizes="recorded", kernels="all")
def test_recorded(case: Case) -> None:
    """The GEMMs recorded from a model are right, with their sizes and strides."""
    for problem in recorded_problems(case):
        alpha, beta = _without_rounding(problem.alpha), _without_rounding(problem.beta)
        case.attempt(Line(replace(problem, alpha=alpha, beta=beta)))


def _without_rounding(scalar: float) -> float:
    """One such as 1 / sqrt(d) would round. It is kept only in the check against the bound."""
    return scalar if abs(scalar) in (0, 0.5, 1, 2) else copysign(2, scalar)
