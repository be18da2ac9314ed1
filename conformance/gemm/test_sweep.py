"""A library is thousands of kernels behind a heuristic, and a bug lives in one of them."""

from itertools import combinations

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan.sizes import PLAIN_SIZE
from xconform.conformance.engine.requirement import in_each_family, requirement

_HUNTING = 3  # times as many problems
_LARGE = 0.15  # of the time, for two long sides: they are dear, and would be drawn too rarely
# The same for long sums into few outputs. A GPU's library has hundreds of kernels that split them.
# A kernel's variants differ most in just that.
_DEEP, _DEEP_WITH_VARIANTS = 0.15, 0.5
_DEEP_SUMS = ("M >= 8", "N >= 8", "M <= 256", "N <= 256", "K >= 2049", "K <= 32768", "K % 8 = 0")
_TAILS = ((), ("K % 64 != 0",), ("K % 64 = 8",))  # the last is "one over", for an aligned K


@requirement("gemm.sweep")
def test_library(case: Case) -> None:
    """Thousands of products are right, at any size and with any mix of options."""
    if not case.subject.screens_on_device:
        return _sweep(case, 100)
    has_variants = case.kernel.variants(case.fit.plain(*PLAIN_SIZE))
    deep = _DEEP_WITH_VARIANTS if has_variants else _DEEP
    _sweep(case, 100 * (1 + _DEEP - deep))
    sums = ({"sizes": (*_DEEP_SUMS, *x), "fast": True} for x in _TAILS)
    return case.search(*sums, shares=100 * deep, optional=True, steer=True)


@in_each_family("gemm.sweep.{}")
def test_family(case: Case) -> None:
    """{} are right at any size, with any mix of options."""
    _sweep(case, 32)


def _sweep(case: Case, shares: float) -> None:
    shares *= _HUNTING if case.settings.until else 1
    case.search(shares=shares * (1 - _LARGE), steer=True)
    pairs = ({"sizes": [f"{side} >= 1025" for side in pair]} for pair in combinations("MNK", 2))
    case.search(*pairs, shares=shares * _LARGE, optional=True, steer=True)
