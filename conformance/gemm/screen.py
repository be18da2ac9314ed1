"""A quick look at thousands of dense products, on operands whose product is in a table."""

from contextlib import nullcontext
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine import signs
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.exact import assert_right, noise
from xconform.conformance.engine.staging import Staged, poison
from xconform.devices import Device
from xconform.devices.workbench import Workbench
from xconform.kernels import DType, Layout, Problem
from xconform.kernels.dtypes import Array

_POOL = 2**21  # picks; an operand with more lines, or C with more elements, is not screened
_LAUNCH_SECONDS = 0.001
_ADDENDS, _SCALES = np.array([-3, -2, -1, 1, 2, 3, 4, -4] * 2), np.array([1, 2] * 8)


@cache
def _bench(device: Device) -> Workbench:
    return device.workbench()


@cache
def _picks(device: Device) -> Any:
    return _bench(device).indices(np.random.default_rng(0).integers(signs.KINDS, size=2 * _POOL))


@cache
def _table(device: Device, name: str, dtype: DType) -> Any:
    tables = {"addends": _ADDENDS, "scales": _SCALES, "poison": poison(dtype).reshape(())}
    tables |= zip(("rows", "columns", "sums"), (*signs.lines(), signs.sums()), strict=True)
    return _bench(device).array(tables[name], dtype)


def takes(problem: Problem) -> bool:
    """Each element of an input must be its own, and the answer fit the output's type."""
    small = max(problem.m, problem.n) * problem.batches < _POOL and problem.k <= signs.LONGEST
    shared = any(map(_shares, problem.layouts.values()))
    return small and not (shared or problem.out_dtype.is_fp8 or 0 in problem.size)


def _shares(layout: Layout) -> bool:
    if layout.is_dense:
        return False
    expanded = any(n > 1 and not step for n, step in zip(layout.shape, layout.strides, strict=True))
    return expanded or (len(layout.shape) > 1 and layout.overlaps)


class Screen:
    def __init__(self, case: Case) -> None:
        self.case, self.bench, self.picks = case, _bench(case.device), _picks(case.device)
        self._table = partial(_table, case.device)
        self.rows, self.columns = (self._table(name, case.dtype) for name in ("rows", "columns"))
        self.sums = self.bench.wide(self._table("sums", DType.F32))
        self.nominal = case.kernel.pace(case.dtype)

    def seconds(self, problem: Problem) -> float:
        """The nominal cost of screening it."""
        if not (per_element := self.bench.seconds_per_element):
            return max(_LAUNCH_SECONDS, self.nominal.launch)
        elements = sum(layout.size for layout in problem.layouts.values())
        return _LAUNCH_SECONDS / 2 + self.nominal.seconds(problem) + per_element * elements

    def suspects(
        self, problems: list[Problem], trace: bool
    ) -> tuple[list[Problem], list[set[str]]]:
        """Those that came out wrong or did not run, and the names of the kernels of the others.

        Those that there is no time for are taken out of `problems`.
        """
        suspects, launched, pending, names = [], [], [], list[set[str]]()
        with self.bench.tracing(names) if trace else nullcontext(lambda: None) as mark:
            for problem in self.case.in_time(problems):
                call, expected = self._staged(problem)
                clear = self.case.judge.is_clear(problem)
                mark()
                try:
                    if clear:
                        self.case.kernel.launch(call)
                except Exception:
                    clear = False
                result = call.result or call.out
                if clear and result.shape == problem.out.shape:
                    pending.append(
                        self.bench.differs(result, expected, noise(self.case.fit.arithmetic))
                    )
                    launched.append(problem)
                else:
                    suspects.append(problem)
        wrong = zip(launched, self.bench.answers(pending), strict=True)
        return suspects + [problem for problem, differs in wrong if differs], names

    def _staged(self, problem: Problem) -> tuple[Any, Any]:
        bench, k, (a, b) = self.bench, problem.k, (problem.a.shape, problem.b.shape)
        rows, columns = self._picked(a[:-1]), self._picked((*b[:-2], b[-1]))
        values = {"a": self.rows[:, :k][rows], "b": self.columns[:, :k][columns].swapaxes(-1, -2)}
        expected = self.sums[signs.place(k)][rows[..., :, None], columns[..., None, :]]
        if problem.alpha != 1:
            expected = expected * problem.alpha
        for name in ("scale_a", "scale_b"):
            if layout := problem.layouts.get(name):
                values[name] = self._table("scales", DType.F32)[self._picked(layout.shape)]
                expected = expected * bench.wide(values[name])
        values["out"] = values["c"] = self._table("poison", problem.out_dtype)
        if problem.c and problem.beta:
            shape = problem.c.shape
            # By row and by column, since there are too few picks for each element of a large C.
            picks = self._picked(shape[-1:]) ^ self._picked((*shape[:-1], 1)[: len(shape)])
            values["c"] = self._table("addends", problem.out_dtype)[picks]
            expected = expected + problem.beta * bench.wide(values["c"], problem.out_dtype)
        if inplace := problem.output == "inplace":
            values["out"] = values["c"]
        views = {
            name: bench.operand(name, operand.layout, operand.dtype, values[name])
            for name, operand in problem.operands.items()
            if not operand.in_output
        }
        return problem.call(views | ({"c": views["out"]} if inplace else {})), expected

    def _picked(self, shape: tuple[int, ...]) -> Any:
        start = self.case.random.randrange(_POOL)
        return self.picks[start : start + prod(shape)].reshape(shape)


def on_signs(case: Case, problem: Problem, rng: Generator) -> None:
    """The screen's kind of operands, inside guard bands and against the host's own product."""
    values: dict[str, Array] = problem.whole_numbers(rng, case.fit.arithmetic)
    # Where partial sums may be rounded, only the usual whole numbers are sure to be exact.
    if takes(problem) and not problem.relaxed and case.fit.arithmetic.full_partials:
        (*a, k), (*batch, _, n) = problem.a.shape, problem.b.shape
        rows, columns = (x[:, :k].astype(problem.dtype.numpy) for x in signs.lines())
        values = {name: np.sign(x.astype(np.float32)) for name, x in values.items() if name == "c"}
        values |= {name: np.ones(()) for name in problem.layouts if name.startswith("scale")}
        values["a"] = rows[rng.integers(signs.KINDS, size=a)]
        values["b"] = columns[rng.integers(signs.KINDS, size=(*batch, n))].swapaxes(-1, -2)
    assert_right(case, Staged(case.device, problem, values))
