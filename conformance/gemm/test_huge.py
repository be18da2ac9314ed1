"""Problems past 2^31 elements or bytes.

Their inputs repeat with a prime period, so the result does too: every element is checked against
one small product, in ranges, and an index that wraps at a power of two lands out of phase.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.exact import noise, whole_numbers
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.room import why_too_large
from xconform.conformance.engine.staging import poison
from xconform.conformance.engine.verdicts import Failure, Unsupported, describe
from xconform.devices.memory import tightest_limit
from xconform.kernels import Layout
from xconform.kernels.dtypes import Array, bits, widen
from xconform.kernels.operation import Recipe
from xconform.kernels.operations import Grouped

_PERIOD = 251
_RANGE = 2**22  # elements moved at a time
_SLOWEST_SECONDS = 60  # nominal


@requirement("gemm.huge", level="full")
def test_huge(case: Case) -> None:
    """Ragged products whose A, B, output or batch is past 2^31 elements, or bytes, are right."""
    _check(case, _recipes)


@requirement("gemm.huge.grouped", level="full", operation=Grouped, dtypes=Grouped.dtypes)
def test_huge_grouped(case: Case) -> None:
    """Grouped products are right where a group's weight, or its output, starts past 2^31."""
    _check(case, _grouped_recipes)


def _check(case: Case, recipes: Callable[[Case, int], list[Recipe]]) -> None:
    pace = case.pace
    reasons = []
    for past_elements, past_bytes in zip(
        recipes(case, 2**31), recipes(case, 2**31 // case.dtype.itemsize), strict=True
    ):
        for recipe in (past_elements, past_bytes):
            try:
                problem = case.fit.problem(recipe)
            except Unsupported as refusal:
                reasons.append(str(refusal))
                continue
            layouts = problem.layouts.items()
            memory = sum(layout.span * problem.dtype_of(name).itemsize for name, layout in layouts)
            if problem.allocates or case.kernel.origin == "user":  # a second output
                memory += problem.out.size * problem.out_dtype.itemsize
            if pace.seconds(problem) >= _SLOWEST_SECONDS:
                reasons.append(f"it would take over {_SLOWEST_SECONDS} s")
                continue
            if too_large := why_too_large(case.device, memory):
                reasons.append(too_large)
                continue
            try:
                problem.unguarded_call(case.device.allocate)
            except Exception as error:  # on Intel's Arc A-series, no buffer reaches 4 GB
                reasons.append(f"the device does not allocate its operands: {describe(error)}")
                if limit := tightest_limit():
                    reasons.append(str(limit))
                continue
            case.attempt(problem, _periodic)
            break
    if not case.problems:
        raise Unsupported("; ".join(dict.fromkeys(reasons)) or "no problem could be tried")


def _recipes(case: Case, elements: int) -> list[Recipe]:
    long, side, count = elements // 1000 + 5, int(elements**0.5) + 301, elements // (63 * 65) + 1000
    return [
        {"size": case.fit.snap((long, 3, 1003))},
        {"size": case.fit.snap((3 if case.fit.multiples == (1, 1, 1) else 17, long, 1003))},
        {"size": case.fit.snap((side, side, 3))},
        {"size": case.fit.snap((63, 65, 3)), "batch": ((count,), (count,))},
    ]


def _grouped_recipes(case: Case, elements: int) -> list[Recipe]:
    """The groups, and the dimension that they cut up, are within one period."""
    each, groups = elements // 128, {"groups": 129, "split": "even"}
    weights = {"ragged": "M", "size": case.fit.snap((240, each // 128 + 16, 128))}
    outputs = {"ragged": "K", "size": case.fit.snap((each // 4096 + 16, 4096, 16))}
    return [{**groups, **weights}, {**groups, **outputs}]


def _periodic(case: Case, problem: Any, rng: Generator) -> None:
    def shrunk(layout: Layout, keep: int | None = None) -> Layout:
        rank = len(layout.shape)
        return Layout.dense(
            *(n if i - rank == keep else min(n, _PERIOD) for i, n in enumerate(layout.shape))
        )

    small = replace(
        problem, a=shrunk(problem.a, -1), b=shrunk(problem.b, -2), out=shrunk(problem.out)
    )
    values = whole_numbers(case, small, rng)
    expected = small.reference({name: widen(np.asarray(v)) for name, v in values.items()})
    values["out"] = poison(problem.out_dtype).reshape((1,) * expected.ndim)
    call = problem.unguarded_call(case.device.allocate)
    for name in problem.layouts:
        view = getattr(call, name)
        for start, data in _ranges(np.asarray(values[name], view.dtype.numpy), view):
            case.device.upload(view.buffer, data, start)
    case.kernel.launch(call)
    case.device.synchronize()
    result = call.result or call.out
    if not (result.is_dense or result.transposed().is_dense):
        raise Unsupported("its result has gaps, and is too large to be read whole")
    for start, wanted in _ranges(expected.astype(problem.out_dtype.numpy), result):
        got = np.empty_like(wanted)
        case.device.download(result.buffer, got, result.offset + start)
        differs = np.flatnonzero(bits(got) != bits(wanted))
        miss = np.abs(widen(got[differs]) - widen(wanted[differs]))
        if (wrong := differs[~(miss <= noise(case.fit.arithmetic))]).size:
            raise Failure(
                f"element {start + wrong[0]} of the output is the first wrong one: "
                f"{got[wrong[0]]}, expected {wanted[wrong[0]]} exactly"
            )


def _ranges(period: Array, layout: Layout) -> Iterator[tuple[int, Array]]:
    """`period`, repeated to fill a dense or column-major layout, as (start, flat data)."""
    shape = layout.shape or (1,)
    if not layout.is_dense:
        period, shape = period.swapaxes(-1, -2), layout.transposed().shape
    period, width = np.atleast_1d(period), prod(shape[1:])
    repeats = [1, *(-(-n // p) for n, p in zip(shape[1:], period.shape[1:], strict=True))]
    lines = max(_RANGE // width, 1)
    for first in range(0, shape[0], lines):
        part = period[np.arange(first, min(first + lines, shape[0])) % len(period)]
        yield first * width, np.tile(part, repeats)[tuple(map(slice, (lines, *shape[1:])))].ravel()
