"""Whole numbers, among which are values that take paths of their own."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.judge.exact import exactly
from xconform.conformance.engine.judge.expected import Data, Expected, Request
from xconform.conformance.engine.judge.mismatch import assert_equal
from xconform.conformance.engine.space.meaning import factor_names, floating_factors
from xconform.conformance.engine.verdicts import during
from xconform.kernels import DType, Problem
from xconform.kernels.dtypes import Array, widen
from xconform.kernels.operation import Product, Values

_TAILS = (2, 4, 8, 16, 32, 64, 128)


def zeros(request: Request) -> Data:
    """Rows, blocks or all of one operand are zero, or it is triangular, diagonal or sparse."""
    product, rng = request.product, request.rng
    inputs, names = product.whole_numbers(rng, request.arithmetic), factor_names(product)
    # A block of zeros is quantised to a scale of 0, where the scales' type has one.
    for name in (x for x in inputs if x.startswith("scale") and inputs[x].ndim > 1):
        if product.dtype_of(name) is not DType.E8M0 and request.arithmetic.zero_scales:
            names.append(name)
    operand = inputs[name := names[rng.integers(len(names))]]
    rows, columns = np.ogrid[: operand.shape[-2], : operand.shape[-1]]
    block = int(rng.choice([1, 8, 16, 32, 64]))
    masks: list[Callable[[], Array]] = [
        lambda: rows >= 0,
        lambda: rows // block % 2 == 0,
        lambda: columns // block % 2 == 0,
        lambda: (rows // block + columns // block) % 2 == 0,
        lambda: rows > columns,
        lambda: rows != columns,
        lambda: rng.random(operand.shape[-2:]) < 0.95,
    ]
    if name == "a" and not request.arithmetic.keeps_activations:
        masks = masks[:2]  # the other rows keep the numbers that make their own scale 1
    np.copyto(operand, np.zeros((), operand.dtype), where=masks[rng.integers(len(masks))]())
    return exactly(request, inputs)


def nonfinite(request: Request) -> Data:
    """One input has NaN or Inf: at the edges of tiles and in tails, or anywhere beside zeros."""
    product, rng = request.product, request.rng
    inputs, names = product.whole_numbers(rng, request.arithmetic), floating_factors(product)
    name = names[rng.integers(len(names))]
    if "relu" in product.calls:
        # IEEE 754 has a maximum that keeps NaN and one that drops it, so no sum may be NaN.
        if not (inputs["a"].all() and inputs["b"].all()) or product.layouts[name].overlaps:
            return exactly(request, inputs)
        _at_edges(inputs[name] if name == "a" else inputs[name].swapaxes(-1, -2), _INFINITIES, rng)
    elif request.turn % 2:
        lines = inputs[name] if rng.random() < 0.5 else inputs[name].swapaxes(-1, -2)
        _at_edges(lines, _specials(product, name), rng)
    else:
        if product.operation == Problem.operation and "c" in inputs and rng.random() < 1 / 3:
            name = "c"
        if rng.random() < 0.5:  # a kernel that skips zeros loses the NaN that they make
            for other in (other for other in names if other != name):
                inputs[other][rng.random(inputs[other].shape) < rng.choice([0.3, 1.0])] = 0
        flat = inputs[name].flat
        for place in rng.choice([0, -1, *rng.integers(len(flat), size=3)], rng.integers(1, 4)):
            flat[place] = rng.choice(_specials(product, name))
    return exactly(request, inputs)


_INFINITIES = [np.inf, -np.inf]


def _specials(product: Product, name: str) -> list[float]:
    """In the other operations, what becomes of Inf rests on the order of a kernel's steps."""
    if product.operation == Problem.operation and product.dtype_of(name).has_infinity:
        return [np.nan, *_INFINITIES]
    return [np.nan]


def _at_edges(lines: Array, specials: list[float], rng: Generator) -> None:
    """One line, or a third of them, each get one of `specials`."""
    chance, length = rng.random(lines.shape[:-1]), lines.shape[-1]
    spoiled = np.nonzero(chance <= max(chance.min(), rng.choice([0, 1 / 3, 1 / 3])))
    tails = [length // tile * tile for tile in _TAILS]
    edges = [0, 0, 0, 1, 2, *[length - 1] * 3, length - 2, *tails, *(x - 1 for x in tails)]
    places = rng.choice(np.clip(edges, 0, length - 1), spoiled[0].size)
    lines[*spoiled, places] = rng.choice(specials, spoiled[0].size)


def int8_range(request: Request) -> Data:
    """Every other line is of one sign and near the end of the range, so that its sums grow."""
    product, rng = request.product, request.rng
    inputs = product.whole_numbers(rng, request.arithmetic)
    if product.k * max(abs(getattr(product, "alpha", 1)), 1) < 2**17 - 1:  # or it may not fit
        for name, lines in (("a", np.s_[..., ::2, :]), ("b", np.s_[..., :, ::2])):
            inputs[name] = rng.integers(-128, 128, inputs[name].shape)
            low, shape = int(rng.choice([-128, -128, 120])), inputs[name][lines].shape
            inputs[name][lines] = rng.integers(low, low + rng.choice([1, 8]), shape)

    def expect(held: Values) -> Expected:
        right = product.reference({name: widen(x) for name, x in held.items()})
        return Expected(right, 0.0, lambda got: assert_equal(got, right))

    return Data(inputs, expect)


def result_scale(request: Request) -> Data:
    """Some libraries multiply by the scale of an fp8 result, and some divide."""
    product, scale = request.product, request.rng.choice([0.5, 2.0], ())
    inputs = product.whole_numbers(request.rng, request.arithmetic) | {"scale_out": scale}

    def expect(held: Values) -> Expected:
        wide = {name: widen(x) for name, x in held.items()}
        multiplied, unscaled, divided = (
            product.reference({**wide, "scale_out": scale**power}) for power in (1, 0, -1)
        )

        def verify(got: Array) -> None:
            if (widen(got) != divided).any():
                ignored = (widen(got) == unscaled).all()
                with during("the result scale had no effect" if ignored else "with a result scale"):
                    assert_equal(got, multiplied)

        return Expected(multiplied, 0.0, verify)

    return Data(inputs, expect)
