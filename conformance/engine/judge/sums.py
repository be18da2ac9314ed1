"""The float64 product of a block, with the sizes of its terms, from which its limits follow."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xconform.kernels import DType
from xconform.kernels.dtypes import Array

Pieces = Iterable[tuple[Array, Array]]
"""A and B in float64, cut up along K."""

_SHIFT = 550  # the largest f64 over 2^550, squared and summed 2^64 times, is still finite


@dataclass(frozen=True)
class Sums:
    """For each element of a block."""

    product: Array
    magnitude: Array
    """The sum of the absolute values of its terms."""
    spread: Array
    """The root of the sum of their squares: the usual size of a sum of terms of random sign."""
    peak: Array
    """The largest of the partial sums that were seen."""
    mean: Array
    """The mean size of the partial sums: half the peak if they grow evenly, more if early."""
    flushable: Array
    """The part of `magnitude` from terms with a factor that may be read as zero."""
    a_norm: Array
    """The sum of the absolute values in its row of A."""
    b_norm: Array
    """The same for its column of B."""

    @classmethod
    def of(cls, pieces: Pieces, least_input: float = 0.0, every: int = 1) -> Self:
        """With `every` over 1, only the product has all terms, and the rest are lower bounds."""
        product = magnitude = squares = peak = area = flushable = a_norm = b_norm = np.zeros(())
        terms = 0
        for a, b in pieces:
            before, product = product, product + a @ b
            if every == 1:
                peak = np.maximum(peak, abs(product))
                area = area + (abs(before) + abs(product)) * (a.shape[-1] / 2)
            abs_a, abs_b = abs(a[..., ::every]), abs(b[..., ::every, :])
            terms += abs_a.shape[-1]
            magnitude = magnitude + abs_a @ abs_b
            squares = squares + abs_a**2 @ abs_b**2
            flushable = flushable + _flushable(abs_a, abs_b, least_input)
            a_norm = a_norm + abs_a.sum(-1, keepdims=True)
            b_norm = b_norm + abs_b.sum(-2, keepdims=True)
        # The spread lies between magnitude / sqrt(terms) and the magnitude. Where it seems not to,
        # the squares of f64 inputs have left the range of f64.
        spread = np.sqrt(squares)
        in_range = np.isfinite(spread) & (spread * (1.01 * terms**0.5) >= magnitude)
        spread = np.where(in_range, spread, magnitude)
        mean = np.fmin(area / max(terms, 1), peak)
        return cls(product, magnitude, spread, peak, mean, flushable, a_norm, b_norm)

    def without_overflow(self, pieces: Pieces) -> Self:
        """Sums of f64 inputs can overflow on the way. Those are made again from smaller inputs."""
        overflowed = np.isinf(self.magnitude)
        if not overflowed.any():
            return self
        small = Sums.of((a * 2.0**-_SHIFT, b * 2.0**-_SHIFT) for a, b in pieces)
        overflowed &= np.isfinite(small.magnitude)  # otherwise an input is infinite

        def restored(first: Array, second: Array) -> Array:
            return np.where(overflowed, second * 2.0**_SHIFT * 2.0**_SHIFT, first)

        def capped(first: Array, second: Array) -> Array:
            """No partial sum of a finite result was larger than the largest number."""
            return np.asarray(np.minimum(restored(first, second), DType.F64.largest))

        return replace(
            self,
            product=restored(self.product, small.product),
            magnitude=capped(self.magnitude, small.magnitude),
            spread=capped(self.spread, small.spread),
            peak=capped(self.peak, small.peak),
            mean=capped(self.mean, small.mean),
        )


def _flushable(abs_a: Array, abs_b: Array, least_input: float) -> Array | float:
    if not least_input:
        return 0.0
    small_a, small_b = ((x < least_input) & (x > 0) for x in (abs_a, abs_b))
    if not (small_a.any() or small_b.any()):
        return 0.0
    with_small_a = np.where(small_a, abs_a, 0) @ abs_b
    return np.asarray(with_small_a + np.where(small_a, 0, abs_a) @ np.where(small_b, abs_b, 0))
