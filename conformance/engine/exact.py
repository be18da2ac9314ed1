"""Exact checks: on small whole numbers every order of summation gives the same bits."""

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.mismatch import assert_equal
from xconform.conformance.engine.staging import Staged
from xconform.conformance.engine.verdicts import Failure
from xconform.kernels import Arithmetic
from xconform.kernels.dtypes import Array, widen
from xconform.kernels.operation import Product


def exact(case: Case, problem: Product, rng: Generator) -> None:
    """Check every element of `problem` on whole numbers, with no tolerance."""
    assert_right(case, Staged(case.device, problem, whole_numbers(case, problem, rng)))


def one_term(case: Case, problem: Product, rng: Generator) -> None:
    """`exact` with a single term in each sum, which no accumulator can spoil."""
    values = whole_numbers(case, problem, rng)
    for name in (name for name, operand in problem.operands.items() if operand.along == "mk"):
        *rows, k = values[name].shape
        others = np.arange(k) != rng.integers(k, size=(*rows, 1))
        values[name] = np.where(others, np.zeros((), values[name].dtype), values[name])
    assert_right(case, Staged(case.device, problem, values))


def assert_right(case: Case, staged: Staged) -> None:
    """Run what is staged, whose sums must need no rounding, in the kernel or in f32."""
    assert_result(case.fit.arithmetic, staged, staged.run(case.kernel))


def assert_result(arithmetic: Arithmetic, staged: Staged, got: Array) -> None:
    expected, allowed = staged.problem.settled(exact := staged.expected(np.float32))
    if expected is not exact and not arithmetic.full_partials:  # its sums do round
        allowed = allowed + 2.0 ** (1 - staged.problem.out_dtype.bits) * _magnitude(staged)
    if expected is not exact and not arithmetic.exact_sums:  # so a tie may go either way
        allowed = allowed + 2 * np.nan_to_num(abs(expected - exact), posinf=0)
    try:
        assert_exact(arithmetic, got, expected, allowed)
    except Failure as failure:
        if expected is not exact:
            with np.errstate(all="ignore"):
                off = np.abs(widen(got) - expected)
                shares = (off / np.abs(expected))[~(off <= failure.allowed)]
            failure.ulps = float(np.median(shares)) * 2 ** (staged.problem.out_dtype.bits - 1)
        raise


def _magnitude(staged: Staged) -> Array:
    return np.asarray(staged.problem.magnitude(staged.values))


def assert_exact(
    arithmetic: Arithmetic, got: Array, expected: Array, allowed: Array | float = 0.0
) -> None:
    """`got` is the product of whole numbers that is `expected`."""
    allowed = allowed + noise(arithmetic)
    try:
        assert_equal(got, snapped(expected, widen(got), allowed) if np.any(allowed) else expected)
    except Failure as failure:
        failure.expected, failure.allowed = widen(expected), allowed
        raise


def noise(arithmetic: Arithmetic) -> float:
    """How far a product of whole numbers may be off: not at all, if the kernel has `exact_sums`.

    A wrong term moves a result by at least 1/16, the smallest alpha times the smallest scales, so
    it shows as surely as with no tolerance.
    """
    return 0.0 if arithmetic.exact_sums else 2.0**-6


def snapped(values: Array, to: Array, within: Array | float) -> Array:
    """`values`, with each one that is that near its counterpart in `to` replaced by it."""
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(values - to) <= within, to, values)


def whole_numbers(case: Case, problem: Product, rng: Generator) -> dict[str, Array]:
    return problem.whole_numbers(rng, case.fit.arithmetic)
