"""A library is thousands of kernels behind a heuristic, and a bug lives in one of them."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import in_each_family, requirement

_HUNTING = 3  # times as many problems


@requirement("gemm.sweep")
def test_library(case: Case) -> None:
    """Thousands of products are right, at any size and with any mix of options."""
    _sweep(case, 80)


@in_each_family("gemm.sweep.{}")
def test_family(case: Case) -> None:
    """{} are right at any size, with any mix of options."""
    _sweep(case, 32)


def _sweep(case: Case, shares: float) -> None:
    case.search(shares=shares * (_HUNTING if case.settings.until else 1), steer=True)
