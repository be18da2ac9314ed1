"""Makes jobs of problems: puts operands on the device, and checks the answer before any timing.

The gemm chapter's staging would take far longer than the timing at these sizes. Here problems
share their buffers, and a grid of the output is checked, edges included.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.staging import download, poisoned
from xconform.conformance.engine.verdicts import Failure
from xconform.conformance.performance.timers import Job
from xconform.conformance.tolerance.bounds import elementwise, typical
from xconform.devices import Device
from xconform.kernels import Call, DType, Kernel, Layout, Problem, View
from xconform.kernels.dtypes import Array, bits, widen

_PERIOD = 262_147  # a prime, so that no two rows are alike
_GRID = 48
_MANY = 64  # elements that make a mean


class Bench:
    def __init__(self, device: Device, rng: Generator) -> None:
        self.device, self.rng = device, rng
        self._buffers: dict[tuple[str, DType], tuple[object, Array]] = {}

    def job(self, kernel: Kernel, problem: Problem) -> Job:
        """Raises `Failure` if the answer is wrong."""
        views, values = {}, {}
        for name, layout in problem.layouts.items():
            views[name], values[name] = self.operand(name, layout, problem.dtype_of(name))
        out = views["out"]
        if inplace := problem.output == "inplace":
            views["c"] = out
        _, before = self._buffers["c" if inplace else "out", out.dtype]
        self.device.upload(out.buffer, before[: out.offset + out.span])
        call = Call(problem, **views)
        kernel.launch(call)
        self.device.synchronize()
        if fault := self._fault(kernel, call, values):
            raise Failure(f"{kernel.name} is not timed, since its answer is wrong: {fault}")
        return Job(kernel.name, partial(kernel.launch, call), problem.flops)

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
