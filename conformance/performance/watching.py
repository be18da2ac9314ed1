"""Timed calls that cannot be dodged: each has another A, and a result is checked afterwards."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.verdicts import Untimed
from xconform.conformance.performance.timers import MOST_LAUNCHES
from xconform.devices import Device
from xconform.kernels import Call, Kernel, View
from xconform.kernels.dtypes import Array, widen

Judge = Callable[[dict[str, Array], Array], str | None]
"""Given parts of the inputs and the part of the result that they make, says what is wrong."""

_STEP = 512  # elements; a multiple of every alignment that a backend asks for
_ROWS, _COLUMNS = 4, 32  # of the block that is checked
_MOST_OF_B = 2**17  # elements under that block, which keeps a check to a few milliseconds


class Watched:
    """The launches of one call, in samples.

    Nothing can be uploaded inside a sample, so each launch there finds its A a little further along
    one buffer. That leaves the caches as warm as one A would. The buffer gets new contents between
    samples. B stays, since a kernel may rightly keep a packed copy of a weight.
    """

    def __init__(
        self,
        device: Device,
        kernel: Kernel,
        call: Call,
        values: dict[str, Array],
        draw: Callable[[int], Array],
        judge: Judge,
        rng: Generator,
    ) -> None:
        """`call` has been launched on `values`. `draw` gives so many more numbers for A."""
        self.device, self.kernel, self.call = device, kernel, call
        self.values, self.judge, self.rng = dict(values), judge, rng
        self._turn = self._chosen = 0
        self._kept: tuple[int, View] | None = None
        self._views, self._contents = [call.a], np.empty(0)
        if call.prepared is None or kernel.prepares_only_b:
            self._count = call.a.offset + call.a.span + MOST_LAUNCHES * _STEP
            self._numbers = draw(self._count + 8 * MOST_LAUNCHES * _STEP)
            buffer = device.allocate(call.a.dtype, self._count)
            starts = (call.a.offset + turn * _STEP for turn in range(MOST_LAUNCHES + 1))
            self._views = [replace(call.a, buffer=buffer, offset=start) for start in starts]
            self.before(1)

    def before(self, launches: int) -> None:
        """Begin a sample. The kernel cannot tell which of its `launches` will be checked."""
        self._turn, self._kept = 0, None
        # Work that is still going on when the clock stops shows best in the last.
        self._chosen = min(int(self.rng.integers(2 * launches)), launches - 1)
        if len(self._views) > 1:
            start = int(self.rng.integers(self._numbers.size - self._count))
            self._contents = self._numbers[start : start + self._count]
            self.device.upload(self._views[0].buffer, self._contents)
        if launches > 1:  # short calls would pay for the caches that the last check has cooled
            self.call.a = self._views[-1]
            self.kernel.launch(self.call)
            self.device.synchronize()

    def launch(self) -> None:
        call, turn = self.call, self._turn % len(self._views)
        call.a = self._views[turn]
        self.kernel.launch(call)
        # An output that is given is the same for all launches, and holds only the last result.
        if self._turn <= self._chosen or call.result is None or not call.problem.allocates:
            self._kept = turn, call.result or call.out
        self._turn += 1

    def after(self) -> None:
        """Raises `Untimed` if a block of that result is wrong. It waits for no other stream."""
        assert self._kept is not None
        (turn, result), problem = self._kept, self.call.problem
        if (result.shape, result.dtype) != (problem.out.shape, problem.out_dtype):
            fault: str | None = f"it is {result.dtype} of shape {result.shape}"
        elif problem.flops:
            block = self._block()
            got = self._read(result, block)
            fault = self.judge(self._inputs_of(block, turn), got)
        else:
            fault = None
        if fault:
            raise Untimed(f"{self.kernel.name} gave a wrong answer while it was timed: {fault}")

    def _block(self) -> tuple[slice, ...]:
        problem = self.call.problem
        columns = min(max(_MOST_OF_B // problem.k, 1), _COLUMNS)
        lengths = (*(1 for _ in problem.batch), min(_ROWS, problem.m), min(columns, problem.n))
        block = []
        for side, length in zip(problem.out.shape, lengths, strict=True):
            start = int(self.rng.integers(side - length + 1))
            block.append(slice(start, start + length))
        return tuple(block)

    def _read(self, result: View, block: tuple[slice, ...]) -> Array:
        part = replace(result, shape=tuple(side.stop - side.start for side in block), offset=0)
        start = sum(side.start * stride for side, stride in zip(block, part.strides, strict=True))
        flat = np.empty(part.span, result.dtype.numpy)
        self.device.download(result.buffer, flat, result.offset + start)
        return widen(part.over(flat))

    def _inputs_of(self, block: tuple[slice, ...], turn: int) -> dict[str, Array]:
        problem, values = self.call.problem, self.values
        if len(self._views) > 1:
            values["a"] = self._views[turn].over(self._contents)
        *batch, rows, columns = block
        shapes = {"a": (problem.m, problem.k), "b": (problem.k, problem.n)}
        parts = {"a": (rows, slice(None)), "b": (slice(None), columns)}
        found = {}
        for name in values.keys() - {"out"}:
            shape = (*problem.batch, *shapes.get(name, (problem.m, problem.n)))
            part = (*batch, *parts.get(name, (rows, columns)))
            found[name] = widen(np.broadcast_to(values[name], shape)[part])
        return found
