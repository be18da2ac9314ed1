"""Probes read the arithmetic off the device, and hold it to what the kernel declares.

Each is built so that a kernel with the declared arithmetic has one right answer, in any order of
summation.
"""

from math import ceil, log2

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.mismatch import assert_equal, first_of
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure, during
from xconform.conformance.tolerance.paths import on_every_path
from xconform.conformance.tolerance.probing import (
    run,
    selector,
    short_of,
    signs,
    unsupported_unless,
)
from xconform.kernels import DType, Problem
from xconform.kernels.dtypes import FLOATS, Array, widen
from xconform.kernels.numbers import from_pool

_LOW = -6  # e4m3's smallest normal number is 2**_LOW, and its largest power of two 2**8


@requirement("tolerance.probe.input-bits", dtypes=FLOATS, sizes="filled", kernels="all")
def test_input_bits(case: Case) -> None:
    """As many bits of each input reach the multiplier as are declared, on every path."""
    on_every_path(case, _input_bits, probe=True)
    _needs(case, "input bits", "its products are too small to hold a number of each length")
    if case.dtype is DType.TF32:
        unsupported_unless(
            case,
            lambda: case.measurements["input bits"] != DType.F32.bits,
            "every path kept all the bits of f32, so the reduced mode never came on",
        )


def _needs(case: Case, measurement: str, reason: str) -> None:
    unsupported_unless(case, lambda: measurement in case.measurements, reason)


def _input_bits(case: Case, problem: Problem, rng: Generator) -> None:
    """One operand has numbers of each length, and the other picks one of them for each output."""
    declared, full = case.kernel.arithmetic(case.dtype), problem.dtype.bits
    for name, other in ("ab", "ba"):
        length = rng.integers(1, full + 1, 1021)
        odd = rng.integers(2 ** (length - 1), 2**length) | 1
        numbers = signs(case, rng, odd.shape) * np.ldexp(odd, 1 - length)
        values = {
            name: from_pool(np.tile(numbers, 2), problem.layouts[name], rng),
            other: selector(problem, other, rng),
        }
        got, expected = run(case, problem, values)
        wrong = widen(got) != expected
        kept = int(_lengths(expected[wrong]).min(initial=full + 1)) - 1
        if not kept:  # this is no matter of precision
            assert_equal(got, expected)
        if wrong.any() or (_lengths(expected.flat[:2042]) == full).any():
            case.record_least("input bits", kept)
        if kept < declared.input_bits:
            at = first_of(wrong & (_lengths(expected) == kept + 1))
            raise Failure(
                f"{short_of(case, 'input_bits', kept, f'of each element of {name.upper()}')}\n"
                f"out{list(at)} = {widen(got)[at]:.17g}, expected {expected[at]:.17g} exactly",
                expected,
                np.where(_lengths(expected) > declared.input_bits, np.inf, 0),
            )


def _lengths(numbers: Array) -> Array:
    """The significant bits of each number."""
    whole = np.abs(np.ldexp(np.frexp(numbers)[0], 53)).astype(np.int64)
    return np.asarray(54 - np.frexp(whole & -whole)[1])


@requirement("tolerance.probe.accumulator", dtypes=FLOATS, sizes="filled", kernels="all")
def test_accumulator(case: Case) -> None:
    """big + small - big keeps as many bits as are declared for the accumulator, on every path."""
    on_every_path(case, _accumulator, probe=True)
    _needs(case, "accumulator bits", "the probe needs a K of 3 or more")


def _accumulator(case: Case, problem: Problem, rng: Generator) -> None:
    """Each output sums big, -big and small, from random places along K."""
    declared, k = case.kernel.arithmetic(case.dtype), problem.k
    if k < 3:
        return
    needed = declared.accumulator_bits
    if not declared.full_partials:
        needed = min(needed, problem.out_dtype.bits)
    reach = min(ceil((declared.accumulator_bits + 2) / 2), int(log2(problem.dtype.largest)) - _LOW)
    places = rng.permutation(k)
    small_places, big_places = places[: k // 3], places[k // 3 :]
    a, b = np.zeros(problem.a.shape), np.full(problem.b.shape, 2.0**_LOW)
    rows, columns = (*a.shape[:-1], 1), (*b.shape[:-2], 1, b.shape[-1])
    row_gap, column_gap = (rng.integers(reach + 1, size=shape) for shape in (rows, columns))
    # However few the outputs are, the first needs every declared bit.
    row_gap[..., 0, :], column_gap[..., 0] = min(needed // 2, reach), min((needed - 1) // 2, reach)
    b[..., big_places, :] *= 2.0**column_gap
    up = rng.integers(len(big_places), size=rows)
    down = (up + rng.integers(1, len(big_places), size=rows)) % len(big_places)
    np.put_along_axis(a, rng.choice(small_places, rows), 2.0**_LOW, -1)
    np.put_along_axis(a, big_places[up], 2.0 ** (_LOW + row_gap), -1)
    np.put_along_axis(a, big_places[down], -(2.0 ** (_LOW + row_gap)), -1)
    got, expected = run(case, problem, {"a": a, "b": b})
    # With big = 2**gap * small, their sum takes gap + 1 bits.
    gap, miss = np.broadcast_to(row_gap + column_gap, got.shape), np.abs(widen(got) - 4.0**_LOW)
    blurred = (miss > 0) & (miss < 4.0**_LOW / 2)  # small is still there, and not exactly
    case.record_least("exact sums", not blurred[gap < needed].any())
    wrong = miss != 0 if declared.exact_sums else (miss != 0) & ~blurred
    kept = int(gap[wrong].min(initial=2 * reach + 1))
    if kept < 2:  # this is no matter of precision
        assert_equal(got, expected)
    case.record_least("accumulator bits", kept)
    if kept < needed:
        at = first_of(wrong & (gap == kept))
        raise Failure(
            f"{short_of(case, 'accumulator_bits', kept, 'in the running sum')}\n"
            f"out{list(at)} = {widen(got)[at]:.9g}, expected 2^{kept + 2 * _LOW} + 2^{2 * _LOW} "
            f"- 2^{kept + 2 * _LOW} = {4.0**_LOW:.9g} exactly",
            expected,
            np.where(gap >= needed, np.inf, 0 if declared.exact_sums else 4.0**_LOW / 2),
        )


@requirement("tolerance.probe.rounding", dtypes=FLOATS, sizes="filled")
def test_rounding(case: Case) -> None:
    """A sum that falls between two output values goes to the nearest, and a tie to the even one."""
    on_every_path(case, _rounding, probe=True)
    reason = "the probe needs a K of 2 or more, and a sum that is not cut before its last rounding"
    _needs(case, "rounds to nearest", reason)


def _rounding(case: Case, problem: Problem, rng: Generator) -> None:
    """Each output sums a power of two, and up to 7 quarters of the output's last bit."""
    declared, bits = case.kernel.arithmetic(case.dtype), problem.out_dtype.bits
    truncates = not declared.nearest and bits + 2 > declared.accumulator_bits
    if problem.k < 2 or truncates or not declared.full_partials:
        return
    a, b = np.zeros(problem.a.shape), np.zeros(problem.b.shape)
    big, small = rng.choice(problem.k, 2, replace=False)
    half = (bits + 1) // 2
    a[..., big] = a[..., small] = signs(case, rng, a.shape[:-1])
    a[..., big] *= 2.0**half
    b[..., big, :] = 2.0 ** (bits + 1 - half)
    b[..., small, :] = rng.integers(1, 8, b[..., small, :].shape)
    got, expected = run(case, problem, {"a": a, "b": b})
    with during("the output is not rounded to nearest, ties to even"):
        assert_equal(got, widen(expected.astype(problem.out_dtype.numpy)))
    case.measurements["rounds to nearest"] = True
