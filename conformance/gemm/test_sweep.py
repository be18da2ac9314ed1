"""A library is thousands of kernels behind a heuristic, and a bug lives in one of them."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import in_each_family, requirement

_HUNTING = 3  # times as many problems
# Of another operation, on a device that makes its own operands: it has the time for as many
# problems as the dense product, since their size costs it next to nothing.
_ON_DEVICE = 4


@requirement("gemm.sweep")
def test_library(case: Case) -> None:
    """Thousands of products are right, at any size and with any mix of options."""
    _sweep(case, 80)


@in_each_family("gemm.sweep.{}")
def test_family(case: Case) -> None:
    """{} are right at any size, with any mix of options."""
    _sweep(case, 30 * (_ON_DEVICE if case.subject.screens_on_device else 1))


def _sweep(case: Case, shares: float) -> None:
    case.search(shares=shares * (_HUNTING if case.settings.until else 1), steer=True)
