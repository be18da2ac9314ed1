"""Exact checks: on small whole numbers every order of summation gives the same bits."""

from __future__ import annotations

from functools import cache
from math import ceil, isqrt, prod, sqrt

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.mismatch import assert_equal
from xconform.conformance.engine.staging import Staged, bits
from xconform.kernels import DType, Problem
from xconform.kernels.answer import reference
from xconform.kernels.dtypes import Array

# A sum of terms of random sign passes 8 standard deviations with a chance under 3e-14 (Hoeffding).
_DEVIATIONS = 8
_LARGEST = 7  # e5m2 has three bits


def exact(case: Case, problem: Problem, rng: Generator) -> None:
    """Check every element of `problem` on whole numbers, with no tolerance."""
    assert_right(case, Staged(case.device, problem, whole_numbers(case, problem, rng)))


def assert_right(case: Case, staged: Staged) -> None:
    """Run what is staged, whose result must need no rounding."""
    assert_equal(staged.run(case.kernel), reference(staged.problem, staged.values))


def whole_numbers(case: Case, problem: Problem, rng: Generator) -> dict[str, Array]:
    """Inputs for which every partial sum fits the output type.

    That makes split-K and double rounding harmless. They are nonzero, so that each term counts,
    unless K is too deep even for sums of 1 and -1.
    """
    values = {
        name: 2.0 ** rng.integers(-1, 2, layout.shape)
        for name, layout in problem.layouts.items()
        if name.startswith("scale")
    }
    accumulator_bits = case.kernel.arithmetic(problem.dtype).accumulator_bits
    room = 2.0 ** min(problem.out_dtype.bits, accumulator_bits - 1)
    if problem.c is not None:
        # A quarter of the output's steps goes to C, and the rest to the product.
        scales = [values[name] for name in ("scale_a", "scale_b") if name in values]
        least = np.prod([scale.min(initial=1) for scale in scales])
        most = np.prod([scale.max(initial=1) for scale in scales])
        room *= min(_step(problem.alpha) * least, _step(problem.beta), 1)
        largest_c = int(min(room / 4 / max(abs(problem.beta), 1), 50))
        values["c"] = nonzero(rng, problem.c.shape, largest_c, problem.out_dtype)
        room *= 0.75 / (max(abs(problem.alpha), 1) * most)
    growth = max(min(problem.k, _DEVIATIONS * sqrt(problem.k)), 1)
    largest_term = int(room / growth)
    largest_a = min(max(isqrt(largest_term), 1), _LARGEST)
    largest_b = min(max(largest_term // largest_a, 1), _LARGEST)
    values["a"] = nonzero(rng, problem.a.shape, largest_a, problem.dtype)
    values["b"] = nonzero(rng, problem.b.shape, largest_b, problem.dtype)
    if not largest_term:
        _thin(problem, values, int(max(room, (room / _DEVIATIONS) ** 2)), rng)
    return values


def nonzero(rng: Generator, shape: tuple[int, ...], largest: int, dtype: DType) -> Array:
    """Whole numbers of random sign from 1 to `largest`; zeros if there are none."""
    count = prod(shape)
    noise = rng.bit_generator.random_raw(count // 8 + 1).view(np.uint8)[:count]
    return _by_byte(largest, dtype).take(noise).reshape(shape)


@cache
def _by_byte(largest: int, dtype: DType) -> Array:
    """A number for each random byte. They come in pairs, so that the sign is fair."""
    sizes = np.arange(128) % largest + 1 if largest else np.zeros(128)
    return np.concatenate([sizes, -sizes]).astype(np.float32).astype(dtype.numpy)


def _step(scalar: float) -> float:
    """The largest power of two, up to 1, of which `scalar` is a multiple."""
    return 1 / float(scalar).as_integer_ratio()[1]


def _thin(problem: Problem, values: dict[str, Array], terms: int, rng: Generator) -> None:
    """Leave `terms` terms in each sum, staggered so that each k still reaches some output."""
    if not terms:
        values["a"][...] = 0
        return
    groups = ceil(problem.k / terms)
    group = rng.permutation(problem.k)
    group = (group - group[-1]) % groups  # the last k, the likeliest to be lost, is never left out
    # Zeros written to elements that share memory would land elsewhere too.
    thin_a, thin_b = not problem.a.overlaps, not problem.b.overlaps
    row_groups = groups if not thin_b else min(max(problem.m, 1), groups) if thin_a else 1
    column_groups = ceil(groups / row_groups)
    rows, columns = np.arange(problem.m)[:, None], np.arange(problem.n)
    a, b = bits(values["a"]), bits(values["b"])
    a *= group % row_groups == rows % row_groups
    b *= (group // row_groups)[:, None] == columns % column_groups
