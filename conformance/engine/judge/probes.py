"""Probes read the arithmetic off the device, and hold it to what the kernel declares.

Each is built so that a kernel with the declared arithmetic has one right answer, in any order of
summation. They know an operation only by its two `factors`.
"""

from math import ceil, log2

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.judge.exact import assert_near
from xconform.conformance.engine.judge.expected import Data, Expected, Request
from xconform.conformance.engine.judge.mismatch import assert_equal, first_of
from xconform.conformance.engine.verdicts import Failure, during
from xconform.kernels import DType, Layout
from xconform.kernels.dtypes import Array, widen
from xconform.kernels.numbers import from_pool
from xconform.kernels.operation import Factor, Factors, Product, Values

_LOW = -6  # e4m3's smallest normal number is 2**_LOW, and its largest power of two 2**8
_POOL = 1021  # numbers; a prime, so that no two rows are alike


def factors_of(request: Request) -> Factors:
    factors = request.product.factors
    assert factors is not None  # or the line would be meaningless
    return factors


def signs(request: Request, shape: tuple[int, ...]) -> Array:
    """All positive for a kernel without `exact_sums`, which is exact only then."""
    return request.rng.integers(not request.arithmetic.exact_sums, 2, shape) * 2.0 - 1


def passed_on(request: Request, probed: Factor, numbers: Array, gain: float = 1.0) -> list[Array]:
    """Left and right, where `probed` holds `numbers` and the other picks one for each output."""
    factors = factors_of(request)
    if probed is factors.left or probed == factors.left:
        return [numbers, gain * _selector(factors.right.shape, -2, request.rng)]
    return [gain * _selector(factors.left.shape, -1, request.rng), numbers]


def _selector(shape: tuple[int, ...], along: int, rng: Generator) -> Array:
    ones, places = np.zeros(shape), list(shape)
    places[along] = 1
    np.put_along_axis(ones, rng.integers(shape[along], size=places), 1.0, along)
    return ones


def in_turn(request: Request) -> Factor:
    """Either factor that is in floating point."""
    factors = factors_of(request)
    return factors.right if request.turn % 2 and not factors.right.integers else factors.left


def reference(product: Product, held: Values) -> Array:
    return np.asarray(product.reference({name: widen(x) for name, x in held.items()}))


def rounded(product: Product, held: Values) -> Array:
    with np.errstate(over="ignore"):
        return widen(reference(product, held).astype(product.out_dtype.numpy))


def input_bits(request: Request) -> Data:
    """One factor has numbers of each length, and the other picks one of them for each output."""
    product, rng, probed = request.product, request.rng, in_turn(request)
    full = probed.dtype.bits
    declared = min(request.arithmetic.input_bits, full)
    length = rng.integers(1, full + 1, _POOL)
    odd = rng.integers(2 ** (length - 1), 2**length) | 1
    pool = np.tile(signs(request, odd.shape) * np.ldexp(odd, 1 - length), 2)
    numbers = from_pool(pool, Layout.dense(*probed.shape), rng)

    def expect(held: Values) -> Expected:
        right = reference(product, held)
        lengths = _lengths(right)
        allowed = np.where(lengths > declared, np.inf, 0)

        def verify(got: Array) -> None:
            wrong = widen(got) != right
            kept = int(lengths[wrong].min(initial=full + 1)) - 1
            if not kept:  # this is no matter of precision
                assert_equal(got, right)
            if is_read := _has_every_length(lengths, min(kept + 1, full)):
                request.subject.record_least("input bits", kept)
            if kept < declared:
                at = first_of(wrong & (lengths == kept + 1))
                name = probed.name.upper() if len(probed.name) == 1 else probed.name
                told = _short_of(request, "input_bits", kept, f"of each element of {name}", is_read)
                raise Failure(
                    f"{told}\n"
                    f"out{list(at)} = {widen(got)[at]:.17g}, expected {right[at]:.17g} exactly",
                    right,
                    allowed,
                )

        return Expected(right, allowed, verify)

    return Data(product.neutral_values(*passed_on(request, probed, numbers)), expect)


def _lengths(numbers: Array) -> Array:
    """The significant bits of each number, and 1 for zero."""
    whole = np.ldexp(np.frexp(np.abs(numbers))[0], 53).astype(np.int64)
    return np.where(whole, 54 - np.frexp(whole & -whole)[1], 1)


def _has_every_length(lengths: Array, longest: int) -> bool:
    """With few outputs a reading would be too high, as the lengths that fail may not be there."""
    return bool(np.isin(np.arange(1, longest + 1), lengths.flat[: 4 * _POOL]).all())


def accumulator(request: Request) -> Data:
    """Each output sums big, -big and small, from random places along the sum."""
    product, rng, declared = request.product, request.rng, request.arithmetic
    left, right = factors_of(request)[:2]
    needed = declared.accumulator_bits
    if not declared.full_partials:
        needed = min(needed, product.out_dtype.bits)
    # Integer weights are all 1, so the activations have to span the whole gap.
    sides = 1 if right.integers else 2
    reach = min(ceil((declared.accumulator_bits + 2) / sides), int(log2(left.dtype.largest)) - _LOW)
    places = rng.permutation(left.shape[-1])
    small_places, big_places = places[: len(places) // 3], places[len(places) // 3 :]
    a, b = np.zeros(left.shape), np.full(right.shape, 1.0 if right.integers else 2.0**_LOW)
    rows, columns = (*a.shape[:-1], 1), (*b.shape[:-2], 1, b.shape[-1])
    row_gap, column_gap = (rng.integers(reach + 1, size=shape) for shape in (rows, columns))
    # However few the outputs are, the first needs every declared bit.
    row_gap[..., 0, :], column_gap[..., 0] = min(needed // 2, reach), min((needed - 1) // 2, reach)
    small = 2.0**_LOW * b.flat[0]
    if not right.integers:
        b[..., big_places, :] *= 2.0**column_gap
    up = rng.integers(len(big_places), size=rows)
    down = (up + rng.integers(1, len(big_places), size=rows)) % len(big_places)
    np.put_along_axis(a, rng.choice(small_places, rows), 2.0**_LOW, -1)
    np.put_along_axis(a, big_places[up], 2.0 ** (_LOW + row_gap), -1)
    np.put_along_axis(a, big_places[down], -(2.0 ** (_LOW + row_gap)), -1)

    def expect(held: Values) -> Expected:
        answer = reference(product, held)
        # With big = 2**gap * small, their sum takes gap + 1 bits. The magnitude also counts what a
        # kernel adds and takes away again, such as a zero point.
        magnitude = product.magnitude({name: widen(x) for name, x in held.items()})
        gap = np.log2(np.maximum(magnitude / small / 2, 1)).astype(int)
        # Where a sum is cut into groups, the three terms may not meet.
        decisive = (np.abs(answer) == small) & (magnitude > 2 * small)
        blur = 0 if declared.exact_sums else small / 2
        allowed = np.where(decisive & (gap < needed), blur, np.inf)

        def verify(got: Array) -> None:
            miss = np.where(decisive, np.abs(widen(got) - answer), 0)
            blurred = (miss > 0) & (miss < small / 2)  # small is still there, and not exactly
            request.subject.record_least("exact sums", not blurred[gap < needed].any())
            wrong = miss != 0 if declared.exact_sums else (miss != 0) & ~blurred
            kept = int(gap[wrong].min(initial=sides * reach + 1))
            if kept < 2:  # this is no matter of precision
                assert_near(got, answer, allowed)
            if is_read := bool(np.isin(np.arange(1, kept), gap[decisive]).all()):
                request.subject.record_least("accumulator bits", kept)
            if wrong.any() and kept < needed:
                at = first_of(wrong & (gap == kept))
                told = _short_of(request, "accumulator_bits", kept, "in the running sum", is_read)
                raise Failure(
                    f"{told}\n"
                    f"out{list(at)} = {widen(got)[at]:.9g}, expected big + small - big = "
                    f"{answer[at]:.9g} exactly, where big is 2^{kept} times small",
                    answer,
                    allowed,
                )

        return Expected(answer, allowed, verify)

    return Data(product.neutral_values(a, b), expect)


def rounding(request: Request) -> Data:
    """Each output sums a power of two, and up to 7 quarters of the output's last bit."""
    product, rng = request.product, request.rng
    left, right = factors_of(request)[:2]
    a, b, power = np.zeros(left.shape), np.zeros(right.shape), product.out_dtype.bits + 1
    big, small = rng.choice(left.shape[-1], 2, replace=False)
    of_right = 0 if right.integers else power - power // 2
    a[..., big] = a[..., small] = signs(request, a.shape[:-1])
    a[..., big] *= 2.0 ** (power - of_right)
    b[..., big, :] = 2.0**of_right
    b[..., small, :] = rng.integers(1, 8, b[..., small, :].shape)

    def expect(held: Values) -> Expected:
        answer = rounded(product, held)

        def verify(got: Array) -> None:
            with during("the output is not rounded to nearest, ties to even"):
                assert_equal(got, answer)
            request.subject.measurements["rounds to nearest"] = True

        return Expected(answer, 0.0, verify)

    return Data(product.neutral_values(a, b), expect)


def _short_of(request: Request, field: str, kept: int, what: str, is_read: bool) -> str:
    """Says that fewer bits were kept than declared, and what to do about it.

    Unless `kept` `is_read` from outputs that need each lesser number, it is only an upper limit.
    """
    subject, declared = request.subject, getattr(request.arithmetic, field)
    limit = "only" if is_read else "at most"
    text = f"{limit} {kept} bits {what} are kept, and {declared} are declared"
    least = int(subject.measurements.get(field.replace("_", " "), kept + 1))
    if not is_read and least <= kept:
        text, kept = f"{text}; larger problems keep only {least} bits there", least
    if (subject.dtype, field, kept) == (DType.F32, "input_bits", 11):
        text += ': that is tf32. Turn it off (in Triton, tl.dot(a, b, input_precision="ieee"))'
        if subject.kernel.origin == "user":
            text += ', or declare it: @xconform.kernels.declare(arithmetic={"f32": "tf32"})'
    return text
