"""Puts a problem on the device inside guard bands, and reads back what the kernel did."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np

from xconform.conformance.engine.verdicts import Failure
from xconform.devices import Device
from xconform.devices.workbench import Workbench
from xconform.kernels import DType, Kernel, View
from xconform.kernels.dtypes import Array, bits, widen
from xconform.kernels.layout import round_up
from xconform.kernels.numbers import poison
from xconform.kernels.operation import OUTPUT, Operand, Values
from xconform.reports.model.effects import BOUNDS

_GUARD = 512  # elements; a multiple of every alignment that a backend asks for
_WIDEST_GUARD = 1 << 14
_TALLEST_TILE, _MOST_SLACK = 256, 1 << 20
# A byte that fills the memory around an input, and spoils any sum: NaN in every float type.
_SENTINEL, _INTEGER_SENTINEL = 0xFF, 0x7F
_MARKER = 0x35  # around the output; small and finite, so that adding to it shows as well
_PIECE = bytearray(1 << 21)


@lru_cache(2)
def workbench_of(device: Device) -> Workbench:
    """It keeps its buffers, so only the last devices keep theirs."""
    return device.workbench()


def poisoned(dtype: DType, count: int) -> Array:
    return bits(poison(dtype)).repeat(count).view(dtype.numpy)


def download(device: Device, view: View, count: int | None = None) -> Array:
    """The first `count` elements of a view's buffer, or as many as the view reaches."""
    flat = np.empty(view.offset + view.span if count is None else count, view.dtype.numpy)
    if flat.size:
        device.download(view.buffer, flat)
    return flat


LATEST: ContextVar[Staged | None] = ContextVar("LATEST", default=None)
"""What was last launched or read back, which is what a failure is about."""
STAGING: ContextVar[Callable[[Any], None] | None] = ContextVar("STAGING", default=None)
"""What is told of each problem before it is staged."""


def _is_solid(operand: Operand) -> bool:
    layout = operand.layout
    large = layout.size > _WIDEST_GUARD and len(layout.shape) > 1
    return large and (layout.is_dense or layout.transposed().is_dense)


class Staged:
    """A problem with its operands on the device."""

    def __init__(
        self, device: Device, problem: Any, values: Values, variant: str = "", queued: bool = False
    ) -> None:
        """If it is `queued`, it may be launched only on the default stream."""
        if screen := STAGING.get():
            screen(problem)
        self.device, self.problem = device, problem
        self._upload = device.queue_upload if queued else device.upload
        self.held: dict[str, Array] = {}
        """The inputs in their own types, as they are after rounding and aliasing."""
        self.got: Array | None = None
        """The output as it was last read back."""
        self._sent: dict[str, Array] = {}
        operands = problem.operands.items()
        self.views = {name: self._allocate(name, x) for name, x in operands if not x.in_output}
        views = {name: self.views[OUTPUT if x.in_output else name] for name, x in operands}
        self.call = problem.call(views)
        self.call.variant = variant
        self.fill(values)

    def _allocate(self, name: str, operand: Operand) -> View:
        layout, dtype = operand.layout, operand.dtype
        # Wide enough for a row or column too many to land in it.
        pitch = max(layout.strides[-2:], default=0)
        guard = round_up(min(pitch, _WIDEST_GUARD) + 1, _GUARD)
        # Never read back: whole tiles stored without a mask land here, and not in the heap.
        slack = min(_TALLEST_TILE * (pitch + 1), _MOST_SLACK)
        start, span = guard + layout.offset, layout.span
        sent = self._sent[name] = np.empty(start + span + 2 * guard, dtype.numpy)
        byte = _MARKER if name == OUTPUT else _INTEGER_SENTINEL if dtype.is_integer else _SENTINEL
        # Where the operand is large and has no gaps, `fill` is about to write all between.
        for part in (sent[:start], sent[start + span :]) if _is_solid(operand) else (sent,):
            part.view(np.uint8).fill(byte)
        buffer = self.device.allocate(dtype, sent.size + slack)
        return View(layout.shape, layout.strides, start, buffer=buffer, dtype=dtype)

    def fill(self, values: Values) -> None:
        """Write those inputs that are in `values` to the same buffers, and poison the output."""
        operands = self.problem.operands
        in_output = next((name for name, x in operands.items() if x.in_output), OUTPUT)
        for name, view in self.views.items():
            source, sent = in_output if name == OUTPUT else name, self._sent[name]
            if source not in values and not operands[source].unread:
                continue
            elements = view.over(sent)
            if operands[source].unread:
                bits(elements)[...] = bits(poison(view.dtype))
            else:
                given = np.asarray(values[source])
                if given.dtype == sent.dtype:
                    bits(elements)[...] = bits(given)
                else:  # from f32, bf16 and fp8 are made ten times faster than from f64
                    elements[...] = given.astype(np.float32) if sent.itemsize < 4 else given
                self.held[source] = elements.copy() if name == OUTPUT else elements
            self._upload(view.buffer, sent)
        self.call.result = None
        self.call.prepared = None if values else self.call.prepared

    def refill(self) -> None:
        """Undo a launch: poison the output, or restore the operand that it has updated."""
        operands = self.problem.operands.items()
        self.fill({name: self.held[name] for name, x in operands if x.in_output and not x.unread})

    def with_values(self, values: Values) -> Staged:
        """The same call, on new buffers."""
        return Staged(self.device, self.problem, values, self.call.variant)

    @property
    def values(self) -> dict[str, Array]:
        """The inputs in float64."""
        return {name: widen(elements) for name, elements in self.held.items()}

    def expected(self, wide: type[np.floating] = np.float64) -> Array:
        """The right result. float64 is exact for int8 too: its sums stay far below 2**53."""
        values = {name: widen(elements, wide) for name, elements in self.held.items()}
        return np.asarray(self.problem.reference(values))

    def launch(self, kernel: Kernel, stream: Any = None) -> None:
        LATEST.set(self)
        self.got = None
        dtype, size = self.problem.out_dtype, self.problem.out.size
        if size and (self.problem.allocates or kernel.origin == "user"):
            # Free a poisoned block of the result's size, for the allocator to hand out next.
            self._upload(self.device.allocate(dtype, size), poisoned(dtype, size))
        kernel.launch(self.call, stream)

    def run(self, kernel: Kernel) -> Array:
        """Launch on the default stream, wait, and return the result."""
        self.launch(kernel)
        self.device.synchronize()
        return self.result()

    def result(self) -> Array:
        """The output as it is now, in its own type. Fails if anything else has changed."""
        LATEST.set(self)
        self.got = None
        for name, view in self.views.items():
            sent, now = self._sent[name], None
            if name == OUTPUT:
                now = download(self.device, view, sent.size)
                written = view.over(now)
                view.over(sent)[...] = written
            if not (
                self._is_intact(view, sent) if now is None else (bits(now) == bits(sent)).all()
            ):
                raise self._damage(name, download(self.device, view, sent.size))
        got = written if self.call.result is None else self._returned(self.call.result)
        if self.problem.undefined:
            got[self.problem.undefined] = 0
        self.got = got
        return got

    def is_untouched(self) -> bool:
        """Whether nothing has been written to any operand since it was filled."""
        self.device.synchronize()
        return all(self._is_intact(view, self._sent[name]) for name, view in self.views.items())

    def _is_intact(self, view: View, sent: Array) -> bool:
        """Read back in pieces, into memory that is in the cache and compares without a copy."""
        step = len(_PIECE) // sent.itemsize
        for start in range(0, sent.size, step):
            part = sent[start : start + step]
            self.device.download(view.buffer, np.ndarray(part.size, sent.dtype, _PIECE), start)
            if not _PIECE.startswith(bits(part).data):
                return False
        return True

    def _returned(self, result: View) -> Array:
        expected = (self.problem.out.shape, self.problem.out_dtype)
        if (result.shape, result.dtype) != expected:
            raise Failure(
                f"the result is {result.dtype} of shape {result.shape}, "
                f"expected {expected[1]} of shape {expected[0]}",
                shows=["wrong shape or type"],
            )
        return result.over(download(self.device, result))

    def _damage(self, name: str, flat: Array) -> Failure:
        view = self.views[name]
        changed = np.flatnonzero(bits(flat) != bits(self._sent[name]))
        first, inside = int(changed[0]) - view.offset, np.zeros(flat.shape, bool)
        view.over(inside)[...] = True
        if name != OUTPUT and inside[changed].all():
            told = f"{changed.size} elements of the input {name} were changed"
            return Failure(told, shows=[f"writes to {name}"])
        if first < 0:
            where, side = f"{-first} before its start", "before"
        elif first >= view.span:
            where, side = f"{first - view.span + 1} past its end", "past"
        else:
            where = f"{first} from its start" + (", in a gap" if name == OUTPUT else "")
            side = "in the gaps of"
        what = "outside the output" if name == OUTPUT else f"in the buffer of the input {name}"
        return Failure(
            f"{changed.size} elements {what} were overwritten, the first {where}",
            shows=[f"writes {side} the output" if name == OUTPUT else f"writes to {name}"],
            effect=BOUNDS,
        )
