"""Probes of the ends of each type's range."""

from functools import partial
from math import frexp, log2

import numpy as np

from xconform.conformance.engine.judge.expected import Data, Expected, Request
from xconform.conformance.engine.judge.mismatch import assert_equal
from xconform.conformance.engine.judge.probes import (
    factors_of,
    in_turn,
    passed_on,
    reference,
    rounded,
    signs,
)
from xconform.conformance.engine.verdicts import during
from xconform.kernels import DType
from xconform.kernels.dtypes import Array, widen
from xconform.kernels.operation import Product, Values

# A kernel may multiply by an integer weight plus a constant such as 1,024, and correct afterwards.
_ROOM_FOR_WEIGHTS = 16  # powers of two


def _reach(request: Request, dtype: DType) -> int:
    """The greatest exponent that is declared, and whose opposite is that of a normal number."""
    return int(2 ** (min(request.arithmetic.exponent_bits, dtype.exponent_bits) - 1) - 2)


def _exponents(request: Request, reach: int, shape: tuple[int, ...] | int) -> Array:
    return np.resize([reach, -reach, *request.rng.integers(-reach, reach, 6)], shape)


def _exactly(product: Product, step: str, held: Values) -> Expected:
    right = rounded(product, held)

    def verify(got: Array) -> None:
        with during(step):
            assert_equal(got, right)

    return Expected(right, 0.0, verify)


def input_range(request: Request) -> Data:
    """Each place along the sum has its own exponent, and the opposite one in the other factor."""
    product, (left, right) = request.product, factors_of(request)[:2]
    if request.turn % 3 == 2 and getattr(product, "beta", 0) == 1:
        return _range_of_c(request)
    reach = min(_reach(request, left.dtype), _reach(request, right.dtype))
    if right.integers:
        reach = min(reach, _reach(request, DType.F32) - _ROOM_FOR_WEIGHTS)
    exponents = request.rng.permutation(_exponents(request, reach, left.shape[-1]))
    probed = in_turn(request)
    a, b = passed_on(request, probed, 1.5 * signs(request, probed.shape))
    a, b = a * 2.0**exponents, b if right.integers else b * 2.0 ** -exponents[:, None]
    step = f"with inputs from 2^-{reach} to 2^{reach}"
    return Data(product.neutral_values(a, b), partial(_exactly, product, step))


def _range_of_c(request: Request) -> Data:
    """An epilogue has conversions of its own."""
    product, shape = request.product, request.product.layouts["c"].shape
    reach = _reach(request, product.dtype)
    if product.dtype.is_fp8:
        reach = 2 ** (product.out_dtype.exponent_bits - 1) - 2
    c = 1.5 * signs(request, shape) * 2.0 ** _exponents(request, reach, shape)
    inputs = product.neutral_values(np.zeros(()), np.zeros(())) | {"c": c}
    return Data(inputs, partial(_exactly, product, f"with C from 2^-{reach} to 2^{reach}"))


def result_range(request: Request) -> Data:
    """Each output is one term, from the least normal number to past the greatest."""
    product, rng, declared = request.product, request.rng, request.arithmetic
    (left, right), out = factors_of(request)[:2], product.out_dtype
    a, b = np.zeros(left.shape), np.zeros(right.shape)
    first, second = np.sort(rng.permutation(left.shape[-1])[:2])[[0, -1]]
    in_one_sum = first != second and len(left.summed) == 1 and declared.full_partials
    if request.turn % 3 == 2 and out is DType.F16 and in_one_sum and not left.dtype.is_fp8:
        a[..., first], a[..., second], b[..., first, :], b[..., second, :] = 512, -448, 256, 256
        step = "with partial sums past the output's range and a result within it"
        return Data(product.neutral_values(a, b), partial(_exactly, product, step))
    reach, overflows = _reach(request, left.dtype), declared.nonfinite and not out.is_complex
    lowest = int(log2(out.smallest_normal)) // 2
    highest = (frexp(out.largest)[1] - 1) // 2 + 2 * overflows
    # The range of fp8 is too narrow, so its scales carry the results to each end in turn.
    shift = max(highest - reach, 0) if request.turn % 2 else min(lowest + reach, 0)
    low, high = max(-reach, lowest - shift), min(reach, highest - shift)
    ends = [low, high, high - 1, high - 2, *rng.integers(low, high, 4)]
    a[..., first] = signs(request, a.shape[:-1]) * 2.0 ** np.resize(ends, a.shape[-2])
    b[..., first, :] = 1.5 * 2.0 ** rng.permutation(np.resize(ends, b.shape[-1]))
    inputs = product.neutral_values(a, b / factors_of(request).gain)
    for name in ("scale_a", "scale_b") if shift else ():
        inputs[name] = inputs[name] * 2.0**shift
    return Data(inputs, partial(_exactly, product, "with results at the ends of the range"))


def subnormals(request: Request) -> Data:
    """They are kept, or else declared to be flushed and flushed to zero."""
    product, probed, kept = request.product, in_turn(request), request.arithmetic.subnormals
    least = probed.dtype.smallest_normal
    what, size, gain = "inputs", least / 4, 4.0
    has_results = product.out_dtype.smallest_normal == least
    if request.turn % 4 > 1 and has_results and not factors_of(request).right.integers:
        what, size, gain = "results", least * 4, 1 / 16
    small = signs(request, probed.shape) * request.rng.integers(1, 4, probed.shape) * size

    def expect(held: Values) -> Expected:
        right = reference(product, held)

        def verify(got: Array) -> None:
            flushed = (widen(got) == 0) & (right != 0)
            if right.any():
                request.subject.record_least(f"keeps subnormal {what}", not flushed.any())
            with during(f"with subnormal {what}"):
                assert_equal(got, right if kept else right * ~flushed)

        return Expected(right, 0.0 if kept else np.abs(right), verify)

    return Data(product.neutral_values(*passed_on(request, probed, small, gain)), expect)
