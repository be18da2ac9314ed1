"""Real values, whose results are held to the bounds derived from the declared arithmetic."""

from collections.abc import Callable
from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np

from xconform.conformance.engine.judge.bounds import Bound, Precision, elementwise, typical
from xconform.conformance.engine.judge.comparing import Epilogue, Tally
from xconform.conformance.engine.judge.expected import Data, Expected, Request
from xconform.conformance.engine.judge.mismatch import first_of, where_wrong
from xconform.conformance.engine.judge.sums import Sums
from xconform.conformance.engine.space.meaning import factor_names, floating_factors
from xconform.conformance.engine.verdicts import Failure
from xconform.kernels.dtypes import SCHEMES, Array, widen
from xconform.kernels.formats.epilogue import FUNCTIONS, gelu
from xconform.kernels.operation import OUTPUT, Product, Values

_UNSCALED_DEPTH = 1024  # deeper sums get smaller terms, so that they stay within f16's range
_OUTLIER, _OUTLIERS = 2.0**10, 0.02  # their size and share, as in a language model's activations
_FAR_SCALARS = 2**10  # alpha and beta that are further apart would let one term hide the other

Verify = Callable[[Request, Values, Bound, Array], None]
"""More to check or to measure, once the result is within the bound."""


def normal(request: Request) -> Data:
    return _bounded(request, _inputs(request))


def normwise(request: Request) -> Data:
    return _bounded(request, _inputs(request), more=_rows_are_near)


def correctly_rounded(request: Request) -> Data:
    return _bounded(request, _inputs(request), more=_nearly_all_are_rounded)


def same_sign(request: Request) -> Data:
    """Nothing cancels."""
    inputs = _inputs(request, lambda values, name: np.abs(values), drifts=True)
    return _bounded(request, inputs, more=_record_error)


def constant(request: Request) -> Data:
    """The terms of a sum are equal, so their rounding errors line up."""

    def filled(values: Array, name: str) -> Array:
        return np.full(values.shape, request.rng.uniform(0.2, 1))

    return _bounded(request, _inputs(request, filled, drifts=True), correlated=True)


def outliers(request: Request) -> Data:
    """A few elements of one factor, and at least one, are a thousand times the others."""
    rng, names = request.rng, floating_factors(request.product)
    chosen = names[request.turn % len(names)]

    def spiked(values: Array, name: str) -> Array:
        if name != chosen:
            return values / 16  # or the results would pass f16's range
        chance = rng.random(values.shape)
        size = min(_OUTLIER, request.product.dtype_of(name).largest / 2)
        spikes = size * rng.uniform(0.5, 1, values.shape) * (1 if request.turn % 4 < 2 else -1)
        return np.where(chance <= max(chance.min(), _OUTLIERS), spikes, values)

    return _bounded(request, _inputs(request, spiked), correlated=True)


def mixed_scales(request: Request) -> Data:
    """Small rows and columns lie beside large ones, past f16's range where all types hold it."""
    product, rng = request.product, request.rng
    # The elements of a block-scaled product are too narrow for that, and its scales are not.
    names = [x for x in floating_factors(product) if not product.dtype_of(x).is_fp8]
    if not names and "scale_a" in product.operands:
        names = ["scale_a"]
    dtypes = (product.dtype, *(product.dtype_of(name) for name in (*names, OUTPUT)))
    is_wide = request.arithmetic.exponent_bits >= 8 and all(x.largest > 2.0**126 for x in dtypes)
    reach = (20 if len(names) > 1 else 48) if is_wide else 2
    inputs = _inputs(request)
    for name in names:
        shape = list(inputs[name].shape)
        if shape:
            shape[-2 if product.operands[name].along == "kn" else -1] = 1
        scaled = inputs[name] * 2.0 ** rng.integers(-reach, reach + 1, shape)
        inputs[name] = _clear_of_zero(product, name, scaled) if reach < 20 else scaled
    return _bounded(request, inputs, correlated=True)


def _inputs(
    request: Request, change: Callable[[Array, str], Array] | None = None, drifts: bool = False
) -> dict[str, Array]:
    """The operation's own real numbers, with each factor put through `change`."""
    product = request.product
    inputs, names = product.real_numbers(request.rng, request.arithmetic), floating_factors(product)
    if product.dtype in SCHEMES and not change:  # they are chosen to suit its scales
        return inputs
    depth = max(product.depth / _UNSCALED_DEPTH, 1)
    for name in names:
        values = change(widen(inputs[name]), name) if change else widen(inputs[name])
        if not product.dtype_of(name).is_fp8:
            values = values / sqrt(depth if drifts else sqrt(depth))
        inputs[name] = _clear_of_zero(product, name, values) if change or depth > 1 else values
    alpha, beta = (abs(getattr(product, scalar, 1)) for scalar in ("alpha", "beta"))
    if alpha and beta and not 1 / _FAR_SCALARS < alpha / beta < _FAR_SCALARS:
        inputs["c"] = inputs["c"] * alpha / beta
    return inputs


def _clear_of_zero(product: Product, name: str, values: Array) -> Array:
    """Without subnormals, which have a probe of their own, and with no more bits than are used."""
    least = max(product.dtype_of(name).smallest_normal, 2.0**-14)
    values = np.where((values != 0) & (np.abs(values) < least), least, values)
    if product.dtype.bits < product.dtype_of(name).bits and product.dtype not in SCHEMES:
        return values.astype(product.dtype.numpy)  # as autocast is about to
    return values


def _bounded(
    request: Request, inputs: Values, correlated: bool = False, more: Verify | None = None
) -> Data:
    product = request.product
    correlated |= any(product.layouts[name].overlaps for name in factor_names(product))

    def expect(held: Values) -> Expected:
        values = {name: widen(x) for name, x in held.items()}
        bound = elementwise(product, request.arithmetic, values, correlated)

        def verify(got: Array) -> None:
            miss = assert_within(got, bound.expected, allowed)
            share = (miss - bound.rounding) / np.maximum(bound.error, np.finfo(float).tiny)
            request.subject.record_most("share of bound", figure(share[fits].max(initial=0)))
            if more:
                more(request, values, bound, got)

        # A result that may pass the largest number has no bound. Hardly any does.
        largest = min(product.out_dtype.largest, product.dtype_of(factor_names(product)[0]).largest)
        largest = product.out_dtype.largest if largest < 2**15 else largest
        fits = np.abs(bound.expected) + bound.total < largest
        allowed = np.where(fits, bound.total, np.inf)
        return Expected(bound.expected, allowed, verify)

    return Data(inputs, expect)


def assert_within(got: Array, expected: Array, allowed: Array | float) -> Array:
    """Returns how far each element is off."""
    miss = np.nan_to_num(np.abs(widen(got) - expected), nan=np.inf, posinf=np.inf)
    if (wrong := miss > allowed).any():
        limits = np.broadcast_to(allowed, miss.shape)
        with np.errstate(all="ignore"):
            worst = first_of(np.where(wrong, miss / limits, 0))
            raise Failure(
                f"{where_wrong(got, wrong)}\n"
                f"out{list(worst)} = {widen(got)[worst]:.9g}, expected {expected[worst]:.9g} "
                f"within {limits[worst]:.2g}: {miss[worst] / limits[worst]:.3g} times the bound",
                expected,
                allowed,
            )
    return np.asarray(miss)


def _rows_are_near(request: Request, values: Values, bound: Bound, got: Array) -> None:
    """The L2 error of each row is within the bound for typical errors, which is far tighter."""
    product: Any = request.product
    usual = typical(product, request.arithmetic, values)
    miss, allowed, length = (
        _row_norms(widen(got) - usual.expected),
        _row_norms(usual.total),
        _row_norms(usual.expected),
    )
    if not (miss <= allowed).all():
        row = first_of(np.nan_to_num(miss / allowed, nan=np.inf))
        raise Failure(
            f"row {row[-1]} has a relative L2 error of {miss[row] / length[row]:.2g}, "
            f"expected at most {allowed[row] / length[row]:.2g}",
            usual.expected,
            usual.total,
        )
    if product.out_dtype is product.dtype.outputs[0]:
        request.subject.record_most("relative L2", relative_l2(got, usual.expected))
        request.subject.record_least("worst-row cosine", worst_row_cosine(got, usual.expected))


def _row_norms(rows: Array) -> Array:
    return np.asarray(np.linalg.norm(rows, axis=-1))


def worst_row_cosine(got: Array, expected: Array) -> float:
    lengths = _row_norms(widen(got)) * _row_norms(expected)
    return round(float(((widen(got) * expected).sum(-1) / lengths).min()), 12)


def relative_l2(got: Array, expected: Array) -> float:
    return figure(np.linalg.norm(widen(got) - expected) / np.linalg.norm(expected))


def _nearly_all_are_rounded(request: Request, values: Values, bound: Bound, got: Array) -> None:
    product: Any = request.product
    activation = FUNCTIONS.get(getattr(product, "activation", ""))
    addend = product.beta * values["c"] if product.beta else 0.0
    # Each step of an epilogue may round, though ReLU does not.
    steps = bool(product.c) + (product.alpha != 1) + (product.beta not in (0, 1))
    epilogue = Epilogue(product.alpha, addend, activation, steps + (activation is gelu))
    arithmetic = replace(request.arithmetic, rounds_once=False)
    tally = Tally(Precision(product.dtype, product.out_dtype, product.k, arithmetic))
    with np.errstate(all="ignore"):
        limits = tally.add(widen(got), Sums.of([(values["a"], values["b"])]), epilogue).limits
    share = tally.off / tally.checked
    if got.size >= 256:
        request.subject.record_most("share not correctly rounded", figure(share))
    if tally.is_imprecise:
        raise Failure(
            f"{share:.0%} of {got.size} elements are not correctly rounded",
            bound.expected,
            limits.typical,
        )


def _record_error(request: Request, values: Values, bound: Bound, got: Array) -> None:
    """For the plot of the error against K: the worst plain product below each power of four."""
    product = request.product
    if "c" in product.operands or product.out_dtype is not product.dtype.outputs[0]:
        return
    if product.dtype in SCHEMES or not bound.expected.all():
        return
    error, limit = (
        figure(np.abs(x / bound.expected).max()) for x in (widen(got) - bound.expected, bound.total)
    )
    points = request.subject.series.setdefault("error against K", [])
    points.append({"k": product.k, "error": error, "bound": limit})
    points.sort(key=lambda point: float(point["error"]))
    worst = {(int(point["k"]).bit_length() + 1) // 2: point for point in points}
    points[:] = (worst[place] for place in sorted(worst))


def figure(value: float | np.floating) -> float:
    """To three digits, which keeps results files small."""
    return float(f"{value:.3g}")
