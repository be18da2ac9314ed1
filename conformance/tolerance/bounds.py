"""The one formula from which every tolerance follows. docs/tolerances.md derives it."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from xconform.kernels import Arithmetic, DType, Problem
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Product, Values

_INDEPENDENT_UP_TO = 10**6  # past this K, terms fall below the sum's last bit and errors line up


@dataclass(frozen=True)
class Bound:
    expected: Array
    rounding: Array
    """What the last rounding to the output type may add."""
    error: Array
    """What all that comes before it may add."""

    @property
    def total(self) -> Array:
        total: Array = self.rounding + self.error
        return total


def elementwise(
    problem: Product, arithmetic: Arithmetic, values: Values, correlated: bool = False
) -> Bound:
    """How far each element may be off."""
    return _bound(problem, arithmetic, values, problem.magnitude(values), correlated)


def typical(problem: Problem, arithmetic: Arithmetic, values: Values) -> Bound:
    """How far elements may be off in the mean of many, for inputs of random sign.

    Partial sums are then about the root of the sum of squares, not the sum of magnitudes.
    """
    squares = {name: value**2 for name, value in values.items()}
    magnitude = np.sqrt(np.abs(problem.alpha * problem.terms(squares)[0]))
    return _bound(problem, arithmetic, values, magnitude, correlated=False)


def _bound(
    problem: Product, arithmetic: Arithmetic, values: Values, magnitude: Array, correlated: bool
) -> Bound:
    product, addend = problem.terms(values)
    k, out = problem.depth, problem.out_dtype
    u_out, u_acc = 2.0**-out.bits, 2.0**-arithmetic.accumulator_bits
    if not arithmetic.nearest:
        growth = 2.0 * k
    else:
        growth = k if correlated or k > _INDEPENDENT_UP_TO else min(k, 3 * sqrt(k))
    # With C, oneDNN also divides: it computes beta * (alpha / beta * AB + C).
    scalings = 3 + len(problem.operands.keys() - {"a", "b", "out", "scale_out"})
    error = u_acc * (growth + scalings) * (magnitude + np.abs(addend))
    if problem.dtype in (DType.F64, DType.C128):
        error *= 2  # the reference is no better than the device
    if arithmetic.input_bits < problem.dtype.bits:
        error += 4 * 2.0**-arithmetic.input_bits * magnitude  # both inputs may be truncated
    error += problem.leeway(arithmetic, values, magnitude)
    if not arithmetic.full_partials:
        error += 2 * u_out * magnitude
    underflow = out.smallest_normal * (2 * u_out if arithmetic.subnormals else 2)
    expected = product + addend
    return Bound(expected, u_out * np.abs(expected) + underflow, (1 + u_out) * error)
