"""Makes jobs of problems: puts operands on the device, and checks the answer before any timing.

The gemm chapter's staging would take far longer than the timing at these sizes. Here dense
problems share their buffers, and a grid of the output is checked, edges included. Other operations
are staged as usual, once for all the kernels that are compared.
"""

from dataclasses import replace
from functools import partial
from itertools import cycle
from math import ceil
from typing import Any

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.judge.bounds import elementwise, typical
from xconform.conformance.engine.judge.exact import assert_result
from xconform.conformance.engine.run.staging import Staged, download, poisoned
from xconform.conformance.engine.verdicts import Untimed
from xconform.conformance.performance.timers import Job
from xconform.conformance.performance.watching import Watched
from xconform.devices import Device
from xconform.kernels import Call, DType, Kernel, Layout, Problem, View
from xconform.kernels.dtypes import Array, bits, widen
from xconform.kernels.operation import Product

_PERIOD = 262_147  # a prime, so that no two rows are alike
_GRID = 48
_MANY = 64  # elements that make a mean


class Bench:
    def __init__(self, device: Device, rng: Generator, watches: bool = False) -> None:
        """If it `watches`, the jobs of dense problems change A and check what they have timed."""
        self.device, self.rng, self.watches = device, rng, watches
        self._buffers: dict[tuple[str, DType], tuple[object, Array]] = {}
        self._staged: dict[Product, Staged] = {}
        self._copies: dict[object, list[object]] = {}

    def job(self, kernel: Kernel, problem: Product) -> Job:
        """Raises `Failure` if the answer is wrong."""
        call = self.call(kernel, problem)
        # An update in place feeds on its own result, so there is no answer to expect.
        if not (self.watches and type(problem) is Problem and problem.output != "inplace"):
            return Job(kernel.name, partial(kernel.launch, call), problem.flops)
        layouts = problem.layouts.items()
        values = {name: self.operand(name, x, problem.dtype_of(name))[1] for name, x in layouts}
        draw, judge = partial(self._draw, "a", problem.dtype), partial(_too_far, kernel, problem)
        calls = Watched(self.device, kernel, call, values, draw, judge, self.rng)
        return Job(kernel.name, calls.launch, problem.flops, before=calls.before, after=calls.after)

    def cold_job(self, kernel: Kernel, problem: Product, pool: int) -> Job:
        """Takes the weight from each of `pool` bytes of copies in turn."""
        call, operands = self.call(kernel, problem), problem.operands
        sizes = {name: x.layout.size * x.dtype.itemsize for name, x in operands.items()}
        views = {name: getattr(call, name) for name in operands}
        weight = views[name := max(sizes, key=sizes.__getitem__)]
        if (key := (name, weight.dtype, weight.span)) not in self._copies:
            data, count = download(self.device, weight), max(ceil(pool / sizes[name]), 2)
            buffers = [self.device.allocate(weight.dtype, data.size) for _ in range(count)]
            for buffer in buffers:
                self.device.upload(buffer, data)
            self._copies = {key: buffers}
        copies = ({**views, name: replace(weight, buffer=buffer)} for buffer in self._copies[key])
        calls = list(map(problem.call, copies))
        for each in calls:
            kernel.launch(each)  # which may pack the weight
        turns = cycle(calls)
        return Job(kernel.name, lambda: kernel.launch(next(turns)), problem.flops, cold=True)

    def call(self, kernel: Kernel, problem: Any) -> Any:
        """One that has just given a right answer."""
        dense = problem.operation == Problem.operation
        return self._dense(kernel, problem) if dense else self._other(kernel, problem)

    def _other(self, kernel: Kernel, problem: Product) -> Any:
        if problem not in self._staged:
            values = problem.whole_numbers(self.rng, kernel.arithmetic(problem.dtype))
            self._staged = {problem: Staged(self.device, problem, values)}
        staged = self._staged[problem]
        staged.call = problem.call(staged.views)
        staged.fill({})
        assert_result(kernel.arithmetic(problem.dtype), staged, staged.run(kernel))
        return staged.call

    def _dense(self, kernel: Kernel, problem: Problem) -> Call:
        views, values = {}, {}
        for name, layout in problem.layouts.items():
            views[name], values[name] = self.operand(name, layout, problem.dtype_of(name))
        out = views["out"]
        if inplace := problem.output == "inplace":
            views["c"] = out
        _, before = self._buffers["c" if inplace else "out", out.dtype]
        self.device.upload(out.buffer, before[: out.offset + out.span])
        call = problem.call(views)
        kernel.launch(call)
        self.device.synchronize()
        if fault := self._fault(kernel, call, values):
            raise Untimed(f"{kernel.name} is not timed, since its answer is wrong: {fault}")
        return call

    def operand(self, name: str, layout: Layout, dtype: DType) -> tuple[View, Array]:
        """`layout` in the buffer that is kept for `name`, and the elements that it has there."""
        count = max(layout.offset + layout.span, 1)
        if (name, dtype) not in self._buffers or self._buffers[name, dtype][1].size < count:
            count += count // 64  # room for the neighbouring sizes
            buffer, data = self.device.allocate(dtype, count), self._draw(name, dtype, count)
            if name != "out":
                self.device.upload(buffer, data)
            self._buffers[name, dtype] = buffer, data
        buffer, data = self._buffers[name, dtype]
        view = View(layout.shape, layout.strides, layout.offset, buffer=buffer, dtype=dtype)
        return view, layout.over(data)

    def _draw(self, name: str, dtype: DType, count: int) -> Array:
        """Real values: on zeros or whole numbers a GPU draws less power, and so runs faster."""
        size = min(count, _PERIOD)
        if name == "out":
            return poisoned(dtype, count)
        if name.startswith("scale"):
            drawn = self.rng.uniform(0.1, 0.2, size)
        elif dtype.is_integer:
            drawn = self.rng.uniform(-8, 8, size)
        else:
            drawn = self.rng.standard_normal(size)
            drawn = np.copysign(np.maximum(abs(drawn), max(dtype.smallest_normal, 2.0**-14)), drawn)
        return np.resize(bits(drawn.astype(dtype.numpy)), count).view(dtype.numpy)

    def _fault(self, kernel: Kernel, call: Call, values: dict[str, Array]) -> str | None:
        problem, result = call.problem, call.result or call.out
        if (result.shape, result.dtype) != (problem.out.shape, problem.out_dtype):
            return f"it is {result.dtype} of shape {result.shape}"
        rows, columns = (
            np.unique(np.linspace(0, side - 1, min(side, _GRID)).astype(int))
            for side in (problem.m, problem.n)
        )

        def grid(full: Array) -> Array:
            return widen(np.broadcast_to(full, result.shape)[..., rows[:, None], columns])

        part = {name: grid(v) for name, v in values.items() if name not in ("a", "b", "out")}
        part |= {"a": widen(values["a"][..., rows, :]), "b": widen(values["b"][..., columns])}
        got = grid(result.over(download(self.device, result)))
        return _too_far(kernel, problem, part, got)


def _too_far(kernel: Kernel, problem: Problem, values: dict[str, Array], got: Array) -> str | None:
    miss = np.abs(got - problem.reference(values))
    if problem.dtype.is_integer:
        right = miss == 0
    else:
        arithmetic = kernel.arithmetic(problem.dtype)
        if problem.relaxed:
            arithmetic = replace(arithmetic, nearest=False, full_partials=False)
        right = miss <= elementwise(problem, arithmetic, values, correlated=True).total
        # At a deep K the bound for fp8 would let any finite answer through.
        allowed = np.linalg.norm(typical(problem, arithmetic, values).total)
        if right.all() and got.size >= _MANY and np.linalg.norm(miss) > allowed:
            return f"its L2 error is {np.linalg.norm(miss) / allowed:.3g} times the bound"
    return None if right.all() else f"{np.sum(~right)} of {got.size} sampled elements are off"
