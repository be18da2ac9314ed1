"""Promises of the very same bits, which no kernel makes unless it declares them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.judge.mismatch import first_of, where_wrong
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Failure, Unsupported
from xconform.kernels import DType
from xconform.kernels.dtypes import FLOATS, Array, bits, widen
from xconform.kernels.operation import OUTPUT, Product, Recipe

# Kernels change path at powers of two. The largest that is cheap enough is set against all less.
_ROWS = sorted({1, 3, 5, 6, 7, *(2**power + more for power in range(1, 12) for more in (0, 1))})
_BATCHES = (1, 2, 5, 17)
_SIDES = ((64, 4096), (1024, 1024), (264, 136), (16, 16384), (4096, 512), (33, 2049))
"""N and K: libraries split a long sum into few outputs, and have other tiles for wide ones."""
_OPTIONS: tuple[Recipe, ...] = ({}, {"bias": "row", "routing": "top2", "experts": 8})
_REPEATS, _SECONDS = 8, 0.25  # the latter nominal, of the largest problem
_CANCELLING = 256


@requirement("tolerance.bitwise", dtypes=FLOATS)
def test_bitwise(case: Case) -> None:
    """A product has the same bits each run, and among any other rows, if the kernel declares so."""
    _check(case)


@in_each_family("tolerance.bitwise.{}", skips_reference=True)
def test_family(case: Case) -> None:
    """{} have the same bits each run, and among any other rows, if the kernel declares so."""
    _check(case)


def _check(case: Case) -> None:
    promise, compared = case.fit.arithmetic, False
    if not (promise.repeatable or promise.batch_invariant):
        raise Unsupported("the kernel declares neither repeatable nor batch_invariant")
    for *smaller, whole in _ladders(case):
        if promise.repeatable:
            for line in (whole, *smaller[:: max(len(smaller) // 3, 1)]):
                case.attempt(line, _repeats)
        parts = [line.product for line in smaller if _is_part(line.product, whole.product)]
        if promise.batch_invariant and parts:
            compared = True
            case.attempt(whole, partial(_parts_agree, parts))
    if not (compared or case.problems):
        raise Unsupported("the kernel takes no two problems of which one is a part of the other")


def _ladders(case: Case) -> Iterator[list[Line]]:
    """Problems that differ only in their rows, or in their batch, the largest last."""
    fit, axes = case.fit, case.fit.operation.axes
    for turn, (n, k) in enumerate(_SIDES):
        options = {axis: x for axis, x in _OPTIONS[turn % 2].items() if axis in axes}
        plain = fit.line({"size": fit.snap((64, n, k))})
        chosen = fit.mix({"size": plain.product.size}, options).recipe if plain else None
        if not chosen:
            continue
        ladders: list[list[Recipe]] = [[{"size": fit.snap((m, n, k))} for m in _ROWS]]
        if "batch" in axes and turn < 2:
            size = fit.snap((4, n, k))
            ladders.append([{"size": size, "batch": ((x,), (x,))} for x in _BATCHES])
        for recipes in ladders:
            lines = dict.fromkeys(filter(None, (fit.line({**chosen, **x}) for x in recipes)))
            if cheap := [x for x in lines if case.pace.seconds(x.product) < _SECONDS]:
                yield cheap


def _is_part(part: Product, whole: Product) -> bool:
    """Whether it is some of the other's rows or matrices, and nothing else differs."""
    if part.encoders or any(x.along == "m" for x in part.segments) or part.depth != whole.depth:
        return False
    return all(
        one == other or label == "m" or label.startswith("batch")
        for name, labels in whole.dimensions.items()
        for label, one, other in zip(
            labels, part.layouts[name].shape, whole.layouts[name].shape, strict=True
        )
    )


def _values(case: Case, problem: Product, rng: Generator) -> dict[str, Array]:
    """Large terms that cancel make another order of summation show, even in a 16-bit result."""
    values = problem.real_numbers(rng, case.fit.arithmetic)
    along = {name: operand.along for name, operand in problem.operands.items()}
    has_room = "a" in values and problem.dtype_of("a").largest >= DType.F16.largest
    if has_room and (along.get("a"), along.get("b")) == ("mk", "kn") and problem.k > 1:
        first, last = rng.integers(problem.k // 2), problem.k - 1
        values["b"][..., last, :] = values["b"][..., first, :]
        values["a"][..., first], values["a"][..., last] = _CANCELLING, -_CANCELLING
    return values


def _repeats(case: Case, problem: Product, rng: Generator) -> None:
    staged = Staged(case.device, problem, _values(case, problem, rng))
    first = staged.run(case.kernel).copy()
    for turn in range(2, _REPEATS + 1):
        staged = staged.with_values(staged.held)  # at other addresses
        _assert_same(staged.run(case.kernel), first, f"in run {turn}", "in the first")


def _parts_agree(parts: list[Product], case: Case, problem: Product, rng: Generator) -> None:
    """Each part is the last rows, which so move to another place in their tile as well."""
    staged = Staged(case.device, problem, _values(case, problem, rng))
    whole: dict[str, Any] = {**staged.held, OUTPUT: staged.run(case.kernel)}
    for part in parts:
        cut = {
            name: whole[name][(..., *(slice(-side, None) for side in x.shape))]
            for name, x in part.layouts.items()
            if name in whole
        }
        expected = cut.pop(OUTPUT)
        got = Staged(case.device, part, cut).run(case.kernel)
        _assert_same(got, expected, f"with {_extent(part)}", f"with {_extent(problem)}")


def _extent(problem: Product) -> str:
    return f"a batch of {problem.batches}" if problem.batch else f"M = {problem.m}"


def _assert_same(got: Array, other: Array, here: str, there: str) -> None:
    differ = bits(np.ascontiguousarray(got)) != bits(np.ascontiguousarray(other))
    if differ.any():
        at, where = first_of(differ), where_wrong(got, differ).replace("wrong", "differ")
        told = f"out{list(at)} = {widen(got)[at]:.17g} {here}, and {widen(other)[at]:.17g} {there}"
        raise Failure(f"{where}\n{told}", shows=["other bits"])
