"""The one formula from which every tolerance follows. docs/tolerances.md derives it.

`worst_case` is the formula. The suite reaches it through `elementwise` and `typical`, and
`assert_gemm` through `comparing.Tally`.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from xconform.kernels import Arithmetic, DType, Problem
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Product, Values

_INDEPENDENT_UP_TO = 10**6  # past this K, terms fall below the sum's last bit and errors line up
_MOST_SPLITS = 64  # parts of a split-K sum, each of which may underflow: a generous guess


@dataclass(frozen=True)
class Precision:
    """How much each step of one product may round. Each `u_` is a relative error."""

    dtype: DType
    out_dtype: DType
    depth: int
    """The number of roundings in one sum: K, or 4K in complex numbers."""
    arithmetic: Arithmetic

    @property
    def accumulator(self) -> DType:
        """The type whose range the running sum has."""
        return DType.F64 if self.arithmetic.accumulator_bits >= DType.F64.bits else DType.F32

    @property
    def u_out(self) -> float:
        return 2.0**-self.out_dtype.bits

    @property
    def u_acc(self) -> float:
        """Doubled in f64, where the reference is no better than the device."""
        u = 2.0**-self.arithmetic.accumulator_bits
        return 2 * u if self.accumulator is DType.F64 else u

    @property
    def u_in(self) -> float:
        """Of inputs that are cut before they are multiplied, as in tf32."""
        bits = self.arithmetic.input_bits
        return 2.0**-bits if bits < self.dtype.bits else 0.0

    @property
    def u_partial(self) -> float:
        """Of split-K partial sums that are stored in the output's type."""
        return 0.0 if self.arithmetic.full_partials else self.u_out

    @property
    def least_input(self) -> float:
        """Inputs smaller than this may be read as zero."""
        exponent_bits = self.arithmetic.exponent_bits
        if self.dtype.is_integer:
            return 0.0
        if exponent_bits < self.dtype.exponent_bits:
            return float(2.0 ** (2 - 2 ** (exponent_bits - 1)))
        if self.u_in or not self.arithmetic.subnormals:
            return self.dtype.smallest_normal
        return 0.0

    def underflow(self, dtype: DType) -> float:
        """The absolute error of a step whose result is under the normal range of `dtype`.

        It is the gap between subnormals. Where they are flushed, both the step's new term and its
        result may be lost.
        """
        if self.arithmetic.subnormals:
            return dtype.smallest_normal * 2.0 ** (1 - dtype.bits)
        return 2 * dtype.smallest_normal

    @property
    def sum_underflow(self) -> float:
        """The most that one sum loses to underflow, in its terms and its partial sums."""
        lost = self.depth * self.underflow(self.accumulator)
        if not self.arithmetic.full_partials:
            lost += min(self.depth, _MOST_SPLITS) * self.underflow(self.out_dtype)
        return lost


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


def worst_case(
    precision: Precision,
    expected: Array,
    magnitude: Array,
    addend: Array | float,
    *,
    other_operands: int,
    gain: Array | float,
    extra_error: Array | float,
    correlated: bool,
) -> Bound:
    """How far a result may be from `expected`.

    magnitude: the sum of the absolute values of its terms, scaled as the product is.
    addend: what is added to the product.
    other_operands: how many there are beside A and B, such as C and scales. Each is one more step.
    gain: the most by which the scales enlarge what a sum has lost to underflow.
    extra_error: that of steps which only this operation has, and of inputs that are flushed.
    correlated: the rounding errors of a sum may line up, as they do when its terms are equal.
    """
    k = precision.depth
    if not precision.arithmetic.nearest:
        growth = 2.0 * k
    elif correlated or k > _INDEPENDENT_UP_TO:
        growth = k
    else:
        growth = min(k, 3 * sqrt(k))
    # 3 for alpha, beta and the addition. With C, oneDNN divides too: beta (alpha / beta AB + C).
    summing = precision.u_acc * (growth + 3 + other_operands)
    # Each of two inputs may be truncated, which loses twice what rounding does.
    narrowing = 4 * precision.u_in + 2 * precision.u_partial
    error = (summing + narrowing) * magnitude + summing * np.abs(addend)
    error = error + (extra_error + gain * precision.sum_underflow)
    rounding = precision.u_out * np.abs(expected) + precision.underflow(precision.out_dtype)
    return Bound(expected, rounding, (1 + precision.u_out) * error)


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
    precision = Precision(problem.dtype, problem.out_dtype, problem.depth, arithmetic)
    flushable = _flushable(problem, values, precision.least_input)
    return worst_case(
        precision,
        product + addend,
        magnitude,
        addend,
        other_operands=len(problem.operands.keys() - {"a", "b", "out", "scale_out"}),
        gain=max(abs(getattr(problem, "alpha", 1.0)), 1.0),
        extra_error=problem.leeway(arithmetic, values, magnitude) + flushable,
        correlated=correlated,
    )


def _flushable(problem: Product, values: Values, least_input: float) -> Array | float:
    """The magnitude of the terms that have a factor so small that it may be read as zero."""
    if not least_input:
        return 0.0
    flushed = {}
    for name, operand in problem.operands.items():
        if operand.along and name in values and not operand.dtype.is_integer:
            small = (np.abs(values[name]) < least_input) & (values[name] != 0)
            if small.any():
                flushed[name] = np.where(small, 0, values[name])
    if not flushed:
        return 0.0
    return np.asarray(abs(problem.magnitude(values) - problem.magnitude({**values, **flushed})))
