"""Exact checks: on small whole numbers every order of summation gives the same bits."""

from functools import partial

import numpy as np

from xconform.conformance.engine.judge.expected import Data, Expected, Request
from xconform.conformance.engine.judge.mismatch import assert_equal
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.verdicts import Failure
from xconform.kernels import Arithmetic, DType
from xconform.kernels.dtypes import Array, widen
from xconform.kernels.operation import Product, Values


def whole(request: Request) -> Data:
    return exactly(request, request.product.whole_numbers(request.rng, request.arithmetic))


def exactly(request: Request, inputs: Values) -> Data:
    """For inputs whose sums need no rounding, in the kernel or in f32."""
    return Data(inputs, partial(exact_answer, request.arithmetic, request.product))


def exact_answer(arithmetic: Arithmetic, product: Product, held: Values) -> Expected:
    values = {name: widen(x, np.float32) for name, x in held.items()}
    if np.any(slack := product.slack(arithmetic, values)):  # f32 does not hold its sums either
        values = {name: widen(x) for name, x in held.items()}
    exact = np.asarray(product.reference(values))
    right, allowed = product.settled(exact)
    if np.any(slack):
        allowed = allowed + _once_rounded(arithmetic, product.out_dtype, exact, slack)
    outgrows = right is not exact  # its sums may have more bits than the output's type
    if outgrows and not arithmetic.full_partials:
        magnitude = product.magnitude({name: widen(x) for name, x in held.items()})
        allowed = allowed + 2.0 ** (1 - product.out_dtype.bits) * magnitude
    if outgrows and not arithmetic.exact_sums:  # so a tie may go either way
        allowed = allowed + 2 * np.nan_to_num(abs(right - exact), posinf=0)

    def verify(got: Array) -> None:
        try:
            assert_exact(arithmetic, got, right, allowed)
        except Failure as failure:
            if outgrows:
                with np.errstate(all="ignore"):
                    off = np.abs(widen(got) - right)
                    shares = (off / np.abs(right))[~(off <= failure.allowed)]
                failure.ulps = float(np.median(shares)) * 2 ** (product.out_dtype.bits - 1)
            raise

    return Expected(right, allowed + noise(arithmetic), verify)


def _once_rounded(
    arithmetic: Arithmetic, dtype: DType, exact: Array, slack: Array | float
) -> Array:
    """How far a result that was within `slack` of `exact` may be from it, when both are rounded."""
    if dtype.is_integer:
        return np.asarray(slack)
    least = dtype.smallest_normal * (2.0 ** (1 - dtype.bits) if arithmetic.subnormals else 1)
    largest = np.abs(exact) + slack
    allowed = np.where(largest < dtype.largest, slack + 2.0 ** (1 - dtype.bits) * largest, np.inf)
    return np.where((slack > 0) & ~np.isnan(exact), allowed + least, 0)


def assert_result(arithmetic: Arithmetic, staged: Staged, got: Array) -> None:
    """`got` is the result of what is staged, which is whole numbers."""
    exact_answer(arithmetic, staged.problem, staged.held).verify(got)


def assert_exact(
    arithmetic: Arithmetic, got: Array, expected: Array, allowed: Array | float = 0.0
) -> None:
    """`got` is the product of whole numbers that is `expected`."""
    assert_near(got, expected, allowed + noise(arithmetic))


def assert_near(got: Array, expected: Array, allowed: Array | float) -> None:
    """As `assert_equal`, with a failure that holds all that was expected and allowed."""
    try:
        assert_equal(got, expected, allowed)
    except Failure as failure:
        failure.expected, failure.allowed = widen(expected), allowed
        raise


def noise(arithmetic: Arithmetic) -> float:
    """How far a product of whole numbers may be off: not at all, if the kernel has `exact_sums`.

    A wrong term moves a result by at least 1/16, the smallest alpha times the smallest scales, so
    it shows as surely as with no tolerance.
    """
    return 0.0 if arithmetic.exact_sums else 2.0**-6
