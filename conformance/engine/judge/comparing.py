"""Judges a block of a product that the suite did not choose the data for.

Each element must be within the worst-case bound, which is loose on long sums. So it is also set
against the typical error of its sum: no element may be many times past that, and few may be past it
at all. That shows what the bound lets through, such as partial sums in half precision.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from xconform.conformance.engine.judge.bounds import Precision, worst_case
from xconform.conformance.engine.judge.sums import Sums
from xconform.kernels import DType
from xconform.kernels.dtypes import Array, widen
from xconform.kernels.formats.epilogue import gelu, relu

# With these four, no sound product of benchmarks/assert_gemm.py fails, and its faults all do.
_MOST_SHARE = 0.05  # of the elements may be past the typical error
_MOST_SHARE_ONE_SIDED = 0.005  # in sums of one sign, whose typical error is near the worst case
_FEW = 3  # more than either share, for small products
_FAR = 16  # times the typical error is wrong in any element
_ONE_SIDED = 6  # spreads from zero: terms of random sign get there once in 10^8 sums
_STEEPEST = 1.13  # the greatest slope of GELU
_GELU_FORMS = 4.8e-4  # the most by which its forms with erf and with tanh differ
_FLAT_BELOW = -10.0  # here ReLU is 0, and GELU is within 1e-22 of it
_FUSED_STEPS = 3  # the product, the sum and the activation, as the suite's fused operation has it


@dataclass(frozen=True)
class Epilogue:
    """activation(product * factor + addend), where each array broadcasts against the block."""

    factor: Any = 1.0
    addend: Any = 0.0
    activation: Callable[[Array], Array] | None = None
    steps: int = 0
    """Those before the last, after each of which an unfused product is rounded."""
    operands: int = 0
    """How many of a bias and two scales there are."""
    gain: Any = 1.0
    """The product of those scalars and scales that are over 1, which enlarge an underflow."""
    dequantised: str | None = None
    """The operand, "a" or "b", that is of a narrower type, and may be scaled and rounded first."""

    def linear(self, product: Array) -> Array:
        return np.asarray(product * self.factor + self.addend)

    def __call__(self, product: Array) -> Array:
        y = self.linear(product)
        return self.activation(y) if self.activation else y


class Limits(NamedTuple):
    """How far each element may be off."""

    bound: Array
    """In the worst case."""
    most: Array
    """The bound, or many times the typical error if that is less."""
    typical: Array


class Comparison(NamedTuple):
    expected: Array
    miss: Array
    """The distance from `expected`: 0 for an Inf or NaN that is sound, and Inf for any other."""
    limits: Limits
    wrong: Array
    """Which elements are past `limits.most`."""
    off: Array
    """Which are past `limits.typical`."""


@dataclass
class Tally:
    """What the blocks of one product have shown."""

    precision: Precision
    checked: int = 0
    wrong: int = 0
    off: int = 0
    off_one_sided: int = 0
    """Those of `off` whose terms are mostly of one sign."""

    @property
    def is_imprecise(self) -> bool:
        return self.too_many_off(self.checked)

    def too_many_off(self, size: int) -> bool:
        """Whether more are past the typical error than chance explains among `size` elements."""
        return (
            self.off > _MOST_SHARE * size + _FEW
            or self.off_one_sided > _MOST_SHARE_ONE_SIDED * size + _FEW
        )

    def add(self, got: Array, sums: Sums, epilogue: Epilogue) -> Comparison:
        comparison = compare(got, sums, epilogue, self.precision)
        self.checked += got.size
        self.wrong += int(np.count_nonzero(comparison.wrong))
        self.off += int(np.count_nonzero(comparison.off))
        one_sided = abs(sums.product) > _ONE_SIDED * sums.spread
        self.off_one_sided += int(np.count_nonzero(comparison.off & one_sided))
        return comparison


def compare(got: Array, sums: Sums, epilogue: Epilogue, precision: Precision) -> Comparison:
    expected = np.broadcast_to(epilogue(sums.product), got.shape)
    if precision.out_dtype.is_integer:
        limits = Limits(*[np.broadcast_to(0.5, got.shape)] * 3)
    else:
        limits = _limits(expected, sums, epilogue, precision)
    miss = abs(got - expected)
    if not (miss <= limits.most).all():
        sound = _sound_past_the_range(got, expected, limits.most, sums, epilogue, precision)
        miss = np.where(sound, 0, np.nan_to_num(miss, nan=np.inf, posinf=np.inf))
    return Comparison(expected, miss, limits, miss > limits.most, miss > limits.typical)


def _limits(expected: Array, sums: Sums, epilogue: Epilogue, precision: Precision) -> Limits:
    scale = abs(epilogue.factor)
    terms = _capped(abs(sums.product) * scale + abs(epilogue.addend))
    steps = 0 if precision.arithmetic.rounds_once else epilogue.steps
    extra_error = sums.flushable * scale + _epilogue_underflow(sums, epilogue, precision, steps)
    if precision.dtype.is_integer:  # the sum is exact, but it is converted and scaled in f32
        extra_error = extra_error + 4 * 2.0**-DType.F32.bits * terms
    bound = _bound(expected, sums, epilogue, precision, terms, steps, extra_error)

    of_sum, of_underflow = _typical_errors(sums, precision, bool(epilogue.dequantised))
    of_epilogue = (4 * precision.u_acc + steps * precision.u_out) * terms + extra_error
    typical = of_sum * scale + of_underflow * epilogue.gain + of_epilogue
    # After an outlier, small terms of one sign can all be lost.
    far = _FAR * of_sum + 2 * precision.u_acc * precision.depth * sums.spread
    far = far * scale + precision.sum_underflow * epilogue.gain + of_epilogue
    if epilogue.activation:  # no error comes through where it is flat, as under a mask of -1e30
        is_flat = epilogue.linear(sums.product).real + far < _FLAT_BELOW
        typical, far = _STEEPEST * typical, np.where(is_flat, 0, _STEEPEST * far)
    last = _half_step(expected, precision)
    if epilogue.activation is gelu:
        last += _GELU_FORMS * np.minimum(terms, 1)
    most = np.minimum(bound, 2 * last + far)
    # An Inf or NaN among an element's inputs leaves nothing to round.
    is_finite = np.isfinite(most) & np.isfinite(sums.magnitude) & np.isfinite(epilogue.addend)
    if not is_finite.all():
        bound, most = np.where(is_finite, bound, 0), np.where(is_finite, most, 0)
    return Limits(bound, most, np.fmin(most, last + typical))


def _bound(
    expected: Array,
    sums: Sums,
    epilogue: Epilogue,
    precision: Precision,
    terms: Array,
    steps: int,
    extra_error: Array,
) -> Array:
    """The suite's bound, with what its dense, quantized and fused operations each add to it."""
    magnitude, addend = _capped(sums.magnitude * abs(epilogue.factor)), abs(epilogue.addend)
    if epilogue.dequantised:  # it may be made in the other operand's type, in two steps
        extra_error = extra_error + 2 * 2.0**-precision.dtype.bits * magnitude
    if epilogue.activation:
        rounded = _capped(_STEEPEST * max(steps, _FUSED_STEPS) * terms)
        extra_error = _STEEPEST * extra_error + precision.u_out * rounded
        if epilogue.activation is gelu:
            extra_error = extra_error + _GELU_FORMS * np.minimum(rounded, 1)
        magnitude, addend = _capped(_STEEPEST * (magnitude + addend)), 0.0
    elif steps:
        extra_error = extra_error + steps * precision.u_out * terms
    return worst_case(
        precision,
        expected,
        magnitude,
        addend,
        other_operands=epilogue.operands,
        gain=epilogue.gain,
        extra_error=extra_error,
        correlated=True,  # nothing is known of the data
    ).total


def _capped(size: Array) -> Array:
    return np.asarray(np.minimum(size, DType.F64.largest))


def _typical_errors(sums: Sums, precision: Precision, dequantises: bool) -> tuple[Array, Array]:
    """What a sum seldom passes by rounding, and by underflow.

    Errors of random sign add up as a random walk, over partial sums of about the spread. They line
    up where a sum drifts one way, or where the accumulator truncates.
    """
    k, u_acc, u_partial = precision.depth, precision.u_acc, precision.u_partial
    u_in = precision.u_in
    if dequantises:  # one operand is rounded, where `u_in` stands for two that are truncated
        u_in = max(u_in, 2.0 ** -(precision.dtype.bits + 1))
    walk = 3 * sqrt(k) if precision.arithmetic.nearest else max(k / 2, 3 * sqrt(k))
    drift = np.maximum(sums.peak - 3 * sums.spread, 0)
    rounding = (u_acc * walk + 4 * u_partial) * sums.spread + (
        u_acc * k / 2 + 2 * u_partial
    ) * drift
    if not precision.arithmetic.nearest:  # a sum that drifts early loses more in each later step
        rounding += u_acc * k * np.clip(sums.mean - sums.peak / 2, 0, drift)
    if u_in:  # equal inputs are all cut by the same share, and so is their sum
        rounding += 4 * u_in * np.maximum(sums.spread, abs(sums.product))
    lost = precision.sum_underflow
    return rounding, np.minimum(lost, lost * walk / max(k, 1) + 2 * drift)


def _epilogue_underflow(
    sums: Sums, epilogue: Epilogue, precision: Precision, steps: int
) -> Array | float:
    """What is lost where the result of a step other than the sum is under the normal range."""
    lost: Array | float = steps * precision.underflow(precision.out_dtype)
    if np.any(epilogue.factor != 1):  # a scale may be applied to A, to B or to another scale first
        sizes = _capped(sums.a_norm + sums.b_norm + abs(sums.product))
        lost = lost + precision.underflow(precision.accumulator) * sizes
    if epilogue.dequantised:
        other = sums.a_norm if epilogue.dequantised == "b" else sums.b_norm
        lost = lost + precision.underflow(precision.dtype) * other
    return np.asarray(lost * epilogue.gain)


def _half_step(expected: Array, precision: Precision) -> Array:
    """Half the gap between the numbers of the output's type that lie around `expected`."""
    exponent = np.uint64(0x7FF << 52)
    power_below = (np.asarray(abs(expected), np.float64).view(np.uint64) & exponent).view(float)
    if precision.out_dtype.is_complex:  # each of two parts is rounded, after a complex product
        power_below *= 3
    return np.asarray(precision.u_out * power_below + precision.underflow(precision.out_dtype))


def _sound_past_the_range(
    got: Array, expected: Array, limit: Array, sums: Sums, epilogue: Epilogue, precision: Precision
) -> Array:
    """Which elements hold what a sound kernel may give after an overflow, an Inf or a NaN."""
    out = precision.out_dtype
    if out.is_integer:
        return np.zeros(got.shape, bool)

    def holds(value: Array) -> Array:
        rounded = widen(value.astype(out.numpy))
        if out.is_complex:  # which part is Inf and which NaN depends on how they are multiplied
            return np.asarray((got == rounded) | ~(np.isfinite(got) | np.isfinite(rounded)))
        return np.asarray((got == rounded) | (np.isnan(got) & np.isnan(rounded)))

    sound = holds(expected)
    # An error within the limit may carry a result over the largest number.
    error = np.maximum(limit - precision.u_out * abs(expected), 0)
    sound |= ~np.isfinite(got) & holds(expected + np.sign(expected) * error)
    if out.is_fp8:  # the conversion may saturate
        sound |= got == np.clip(expected, -out.largest, out.largest)
    if not precision.arithmetic.nonfinite:
        sound |= ~np.isfinite(widen(expected.astype(out.numpy)))
    # A partial sum in another order is within four spreads of those that were seen.
    reach = (sums.peak + 4 * sums.spread) * epilogue.gain
    may_overflow = np.isfinite(sums.magnitude) & (reach >= precision.accumulator.largest)
    if may_overflow.any():
        for total in (np.inf, -np.inf, np.nan):
            sound |= may_overflow & holds(epilogue(np.full(got.shape, total)))
    y = epilogue.linear(sums.product)
    if epilogue.activation is relu:  # as fmaxf, it may drop a NaN
        sound |= (np.isnan(y) | may_overflow) & (got == 0)
    if epilogue.activation is gelu:  # of an Inf, its formulas give either their limit or NaN
        sound |= np.isinf(y) & (np.isnan(got) | (got == relu(y)))
    if np.any(epilogue.factor == 0):  # the product may be skipped, and its NaN with it
        skipped = epilogue(np.zeros(got.shape))
        close = abs(got - skipped) <= 4 * _half_step(skipped, precision)
        sound |= (epilogue.factor == 0) & close
    return sound
