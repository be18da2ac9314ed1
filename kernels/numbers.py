"""Small whole numbers, on which every order of summation gives the same bits."""

from functools import cache
from math import ceil, isqrt, sqrt

import numpy as np
from numpy.random import Generator

from xconform.kernels.dtypes import Array, DType, bits
from xconform.kernels.layout import Layout

# A sum of terms of random sign passes 8 standard deviations with a chance under 3e-14 (Hoeffding).
_DEVIATIONS = 8
_LARGEST = 7  # e5m2 has three bits
# Primes, so that no two rows are alike, and two factors never fall into step.
_PERIODS = (65_537, 65_539, 65_543)


def factors(
    rng: Generator, left: Layout, right: Layout, dtype: DType, room: float
) -> tuple[Array, Array]:
    """Two matrices whose product stays within `room`, partial sums included.

    That makes split-K and double rounding harmless. They are nonzero, so that each term counts,
    unless K is too deep even for sums of 1 and -1.
    """
    k = left.shape[-1]
    largest_term = int(room / max(min(k, _DEVIATIONS * sqrt(k)), 1))
    largest_left = min(max(isqrt(largest_term), 1), _LARGEST)
    largest_right = min(max(largest_term // largest_left, 1), _LARGEST)
    x = nonzero(rng, left, largest_left, dtype, pool=1)
    y = nonzero(rng, right, largest_right, dtype, pool=2)
    if not largest_term:
        terms = int(max(room, (room / _DEVIATIONS) ** 2))
        _thin(bits(x), bits(y), left.overlaps, right.overlaps, terms, rng)
    return x, y


def nonzero(rng: Generator, layout: Layout, largest: int, dtype: DType, pool: int = 0) -> Array:
    """Whole numbers of random sign from 1 to `largest`; zeros if there are none."""
    if max(layout.shape, default=0) >= _PERIODS[pool]:  # a sum would meet the same terms again
        return layout.shaped(_drawn(rng, layout.size, largest, dtype))
    return from_pool(_pool(largest, dtype, pool), layout, rng)


def neighbours_differ(rng: Generator, shape: tuple[int, ...], kinds: int) -> Array:
    """Numbers below `kinds`, none equal to one beside it, or a wrong index would show nothing."""
    steps = (rng.integers(1, kinds, side).cumsum() for side in shape)
    return np.asarray(sum(np.ix_(*steps), np.zeros(shape, int)) % kinds)


def normal(rng: Generator, layout: Layout, dtype: DType) -> Array:
    """Clear of the ends of the range."""
    drawn = layout.shaped(rng.standard_normal(layout.size))
    drawn = np.copysign(np.maximum(abs(drawn), max(dtype.smallest_normal, 2.0**-14)), drawn)
    if dtype.is_complex:
        return np.asarray(drawn + 1j * normal(rng, layout, DType.F32))
    return np.asarray(drawn)


def single_terms(rng: Generator, rows: Array, numbers: Array) -> None:
    """Leave one of `numbers` alone in about a fifth of the rows: it is exact with all its bits."""
    if len(rows) > 1 and rows.size:
        chosen = np.flatnonzero(rng.random(len(rows)) < 0.2)
        rows[chosen] = 0
        rows[chosen, rng.integers(rows.shape[1], size=len(chosen))] = rng.choice(
            numbers, len(chosen)
        )


def thin_rows(rng: Generator, rows: Array) -> Array:
    """Leave at most 16 terms in about half of the rows, and say which those are.

    The terms come in adjacent pairs, as dot-product instructions take them. The ends of a row are
    the likeliest to be lost, and so are kept the most often.
    """
    chosen, length = np.flatnonzero(rng.random(len(rows)) < 0.55), rows.shape[1]
    if chosen.size and length:
        firsts = rng.integers(length, size=(len(chosen), 8))
        firsts[:, 0] = rng.choice([0, length - 1, length - 1, length // 2], len(chosen))
        counts = rng.choice([2, 2, 4, 8], (len(chosen), 1))
        firsts = np.take_along_axis(firsts, np.arange(8) % counts, 1)
        places = chosen[:, None], np.minimum(np.hstack([firsts, firsts ^ 1]), length - 1)
        kept, rows[chosen] = rows[places], 0
        rows[places] = kept
    return chosen


@cache
def poison(dtype: DType) -> Array:
    """One element, to fill an output with beforehand: a NaN that no arithmetic makes."""
    if dtype.is_complex:
        return np.tile(poison(DType(f"f{4 * dtype.itemsize}")), 2).view(dtype.numpy)
    if dtype.is_integer:
        return np.full(dtype.itemsize, 0x6B, np.uint8).view(dtype.numpy)
    return (bits(np.full(1, np.nan, dtype.numpy)) | 1).view(dtype.numpy)


def from_pool(twice: Array, layout: Layout, rng: Generator) -> Array:
    """A run from a random place in a pool that holds its numbers twice: far faster than drawing."""
    period, count = twice.size // 2, layout.size
    start = rng.bit_generator.random_raw() % period
    if count <= period:
        return layout.shaped(twice[start : start + count].copy())
    run = np.tile(bits(twice)[start : start + period], -(-count // period))
    return layout.shaped(run[:count].view(twice.dtype))


@cache
def _pool(largest: int, dtype: DType, pool: int) -> Array:
    return np.tile(_drawn(np.random.default_rng(pool), _PERIODS[pool], largest, dtype), 2)


def _drawn(rng: Generator, count: int, largest: int, dtype: DType) -> Array:
    """A number for each random byte. They come in pairs, so that the sign is fair."""
    sizes = np.arange(128) % largest + 1 if largest else np.zeros(128)
    by_byte = np.concatenate([sizes, -sizes]).astype(np.float32).astype(dtype.numpy)
    noise = rng.bit_generator.random_raw(count // 8 + 1).view(np.uint8)[:count]
    return by_byte.take(noise, mode="wrap")


def _thin(x: Array, y: Array, x_shares: bool, y_shares: bool, terms: int, rng: Generator) -> None:
    """Leave `terms` terms in each sum, staggered so that each k still reaches some output.

    Zeros written to elements that share memory would land elsewhere too.
    """
    if not terms:
        x[...] = 0
        return
    (m, k), n = x.shape[-2:], y.shape[-1]
    groups, group = ceil(k / terms), rng.permutation(k)
    group = (group - group[-1]) % groups  # the last k, the likeliest to be lost, is never left out
    row_groups = groups if y_shares else 1 if x_shares else min(max(m, 1), groups)
    x *= group % row_groups == np.arange(m)[:, None] % row_groups
    y *= (group // row_groups)[:, None] == np.arange(n) % ceil(groups / row_groups)
