"""Judges a block of a product that the suite did not choose the data for.

A worst-case bound is loose on long sums. But with an f32 accumulator nearly every element is the
correctly rounded one, give or take the typical error of its sum. So the share that is not shows
what the bound lets through, such as partial sums in half precision.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from xconform.kernels import Arithmetic, DType
from xconform.kernels.dtypes import Array, widen

_MOST_SHARE, _FEW, _FAR = 0.05, 3, 16
_STEEPEST, _GELU_FORMS = 1.13, 4.8e-4


@dataclass(frozen=True)
class Sums:
    """For each element of a block, in float64."""

    product: Array
    magnitude: Array
    """The sum of the absolute values of its terms."""
    spread: Array
    """The root of the sum of their squares: the usual size of a sum of terms of random sign."""
    peak: Array
    """The largest of the partial sums that were seen."""

    @staticmethod
    def of(pieces: Iterable[tuple[Array, Array]]) -> "Sums":
        """From A and B, cut up along K."""
        product = magnitude = squares = peak = np.zeros(())
        for a, b in pieces:
            product = product + a @ b
            magnitude, peak = magnitude + abs(a) @ abs(b), np.maximum(peak, abs(product))
            squares = squares + abs(a) ** 2 @ abs(b) ** 2
        return Sums(product, magnitude, np.sqrt(squares), peak)


@dataclass(frozen=True)
class Epilogue:
    factor: Any = 1.0
    addend: Any = 0.0
    activation: Callable[[Array], Array] | None = None
    steps: int = 0
    """Those before the last, after each of which an unfused product is rounded."""

    def __call__(self, product: Array) -> Array:
        y = product * self.factor + self.addend
        return self.activation(y) if self.activation else y


@dataclass
class Tally:
    """What the blocks of one product have shown."""

    dtype: DType
    out_dtype: DType
    k: int
    arithmetic: Arithmetic
    dequantises: bool = False
    """One operand is of a narrower type, and may be scaled and rounded before the product."""
    checked: int = 0
    wrong: int = 0
    """Past the worst-case bound, or many times past the typical error."""
    off: int = 0
    """Past the correct rounding by more than the typical error."""

    @property
    def is_imprecise(self) -> bool:
        return self.off > _MOST_SHARE * self.checked + _FEW

    def add(self, got: Array, sums: Sums, epilogue: Epilogue) -> tuple[Array, Array, Array]:
        """The right values, the misses in units of the bound, and in those of the typical error."""
        expected = np.broadcast_to(epilogue(sums.product), got.shape)
        exact = self.out_dtype.is_integer
        rounded = expected if exact else widen(expected.astype(self.out_dtype.numpy))
        same = (got == rounded) | (np.isnan(got) & np.isnan(expected))
        miss = np.where(same, 0, np.nan_to_num(abs(got - expected), nan=np.inf, posinf=np.inf))
        limits = (np.full((), 0.5),) * 2 if exact else self._limits(expected, sums, epilogue)
        worst, typical = (miss / np.where(np.isfinite(x), x, 1.0) for x in limits)
        self.checked += got.size
        self.wrong += int(np.count_nonzero(worst > 1))
        self.off += int(np.count_nonzero(typical > 1))
        return expected, worst, typical

    def _limits(self, expected: Array, sums: Sums, epilogue: Epilogue) -> tuple[Array, Array]:
        arithmetic, out, k = (
            self.arithmetic,
            self.out_dtype,
            self.k * (1 + 3 * self.dtype.is_complex),
        )
        u_out, u_acc = 2.0**-out.bits, 2.0**-arithmetic.accumulator_bits
        u_acc *= 2 if arithmetic.accumulator_bits > 24 else 1  # the reference is no better
        u_in = 2.0**-arithmetic.input_bits * (arithmetic.input_bits < self.dtype.bits)
        u_in = max(u_in, 2.0 ** -(self.dtype.bits + 1) * self.dequantises)
        u_part = u_out * (not arithmetic.full_partials)
        # Errors line up where a sum drifts one way, or where the accumulator truncates.
        drift = np.maximum(sums.peak - 3 * sums.spread, 0)
        walk = 3 * sqrt(k) if arithmetic.nearest else max(k / 2, 3 * sqrt(k))
        typical = (u_acc * walk + 4 * (u_in + u_part)) * sums.spread
        typical += (u_acc * k / 2 + 2 * (u_in + u_part)) * drift
        worst = (u_acc * k * (2 - arithmetic.nearest) + 4 * u_in + 2 * u_part) * sums.magnitude
        # After an outlier, small terms of one sign can all be lost.
        worst = np.minimum(worst, _FAR * typical + 2 * u_acc * k * sums.spread)
        terms = abs(sums.product * epilogue.factor) + abs(epilogue.addend)
        steps = (4 * u_acc + u_out * epilogue.steps * (not arithmetic.rounds_once)) * terms
        slope = _STEEPEST if epilogue.activation else 1
        # Half a step of the output type: a share of the power of two below, and not of the value.
        last = u_out * np.exp2(np.floor(np.log2(abs(expected)))) * (1 + 2 * out.is_complex)
        last = last + out.smallest_normal * (2 * u_out if arithmetic.subnormals else 2)
        if getattr(epilogue.activation, "__name__", "") == "gelu":
            last += _GELU_FORMS * np.minimum(terms, 1)
        bound, usual = (slope * (x * abs(epilogue.factor) + steps) for x in (worst, typical))
        return 2 * last + np.maximum(bound, usual), last + usual
