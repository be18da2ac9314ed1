"""Puts a problem on the device inside guard bands, and reads back what the kernel did."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from xconform.conformance.engine.verdicts import Failure
from xconform.devices import Device
from xconform.kernels import Call, DType, Kernel, Layout, Problem, View
from xconform.kernels.dtypes import Array
from xconform.kernels.layout import round_up

Values = Mapping[str, Array]
"""The elements of a problem's inputs, by operand name."""

_GUARD = 512  # elements; a multiple of every alignment that a backend asks for
_WIDEST_GUARD = 1 << 14
_TALLEST_TILE, _MOST_SLACK = 256, 1 << 20


def bits(array: Array) -> Array:
    """`array` as unsigned integers, in which NaN equals itself."""
    return array.view(f"u{array.itemsize}")


@cache
def _repeated(byte: int, dtype: DType) -> Array:
    return np.full(dtype.itemsize, byte, np.uint8).view(dtype.numpy)


def sentinel(dtype: DType) -> Array:
    """Surrounds inputs, and spoils any sum that reads it: NaN in every float type."""
    return _repeated(0x7F if dtype.is_integer else 0xFF, dtype)


def marker(dtype: DType) -> Array:
    """Surrounds the output. It is small and finite, so that adding to it shows as well."""
    return _repeated(0x35, dtype)


@cache
def poison(dtype: DType) -> Array:
    """Fills the output beforehand: a NaN that no arithmetic makes."""
    if dtype.is_integer:
        return _repeated(0x6B, dtype)
    return (bits(np.full(1, np.nan, dtype.numpy)) | 1).view(dtype.numpy)


def download(device: Device, view: View, count: int | None = None) -> Array:
    """The first `count` elements of a view's buffer, or as many as the view reaches."""
    flat = np.empty(view.offset + view.span if count is None else count, view.dtype.numpy)
    if flat.size:
        device.download(view.buffer, flat)
    return flat


LATEST: ContextVar[Staged | None] = ContextVar("LATEST", default=None)
"""What was last launched or read back, which is what a failure is about."""


class Staged:
    """A problem with its operands on the device."""

    def __init__(self, device: Device, problem: Problem, values: Values) -> None:
        self.device, self.problem = device, problem
        self.values: dict[str, Array] = {}
        """The inputs in float64, as they are after rounding and aliasing."""
        self._sent: dict[str, Array] = {}
        self._views: dict[str, View] = {}
        for name, layout in problem.layouts.items():
            if name != "c" or problem.output != "inplace":
                self._allocate(name, layout)
        views = {name: self._views.get(name, self._views["out"]) for name in problem.layouts}
        self.call = Call(problem, **views)
        self.fill(values)

    def _allocate(self, name: str, layout: Layout) -> None:
        dtype = self.problem.dtype_of(name)
        # Wide enough for a row or column too many to land in it.
        pitch = max(layout.strides[-2:], default=0)
        guard = round_up(min(pitch, _WIDEST_GUARD) + 1, _GUARD)
        # Never read back: whole tiles stored without a mask land here, and not in the heap.
        slack = min(_TALLEST_TILE * (pitch + 1), _MOST_SLACK)
        count = guard + layout.offset + layout.span + 2 * guard
        filler = marker(dtype) if name == "out" else sentinel(dtype)
        self._sent[name] = np.full(count, bits(filler)[0]).view(dtype.numpy)
        self._views[name] = View(
            layout.shape,
            layout.strides,
            guard + layout.offset,
            buffer=self.device.allocate(dtype, count + slack),
            dtype=dtype,
        )

    def fill(self, values: Values) -> None:
        """Write those inputs that are in `values` to the same buffers, and poison the output."""
        for name, view in self._views.items():
            source = "c" if name == "out" and self.problem.output == "inplace" else name
            if source != "out" and source not in values:
                continue
            elements = view.over(self._sent[name])
            if source == "out" or (source == "c" and not self.problem.beta):
                bits(elements)[...] = bits(poison(view.dtype))[0]
            else:
                given = np.asarray(values[source])
                # From f32, bf16 and fp8 are made ten times faster than from f64.
                narrows = given.itemsize == 8 and view.dtype.itemsize < 4
                elements[...] = given.astype(np.float32) if narrows else given
                self.values[source] = elements.astype(np.float64)
            self.device.upload(view.buffer, self._sent[name])
        self.call.result = None

    def launch(self, kernel: Kernel, stream: Any = None) -> None:
        LATEST.set(self)
        if self.problem.output == "fresh" or kernel.origin == "user":
            self._dirty_memory()
        kernel.launch(self.call, stream)

    def _dirty_memory(self) -> None:
        """Free a poisoned block of the result's size, for the allocator to hand out next."""
        if size := self.problem.out.size:
            dtype = self.problem.out_dtype
            self.device.upload(self.device.allocate(dtype, size), np.repeat(poison(dtype), size))

    def run(self, kernel: Kernel) -> Array:
        """Launch on the default stream, wait, and return the result."""
        self.launch(kernel)
        self.device.synchronize()
        return self.result()

    def result(self) -> Array:
        """The output as it is now, in its own type. Fails if anything else has changed."""
        LATEST.set(self)
        now = {
            name: download(self.device, view, self._sent[name].size)
            for name, view in self._views.items()
        }
        out = self._views["out"]
        written = out.over(now["out"]).copy()
        out.over(now["out"])[...] = out.over(self._sent["out"])
        for name, flat in now.items():
            if not np.array_equal(bits(flat), bits(self._sent[name])):
                raise Failure(self._damage(name, flat))
        return written if self.call.result is None else self._returned(self.call.result)

    def _returned(self, result: View) -> Array:
        expected = (self.problem.out.shape, self.problem.out_dtype)
        if (result.shape, result.dtype) != expected:
            raise Failure(
                f"the result is {result.dtype} of shape {result.shape}, "
                f"expected {expected[1]} of shape {expected[0]}"
            )
        return result.over(download(self.device, result))

    def _damage(self, name: str, flat: Array) -> str:
        view = self._views[name]
        changed = np.flatnonzero(bits(flat) != bits(self._sent[name]))
        first = int(changed[0]) - view.offset
        if first < 0:
            where = f"{-first} before its start"
        elif first >= view.span:
            where = f"{first - view.span + 1} past its end"
        else:
            where = f"{first} from its start" + (", in a gap" if name == "out" else "")
        what = "outside the output" if name == "out" else f"in the buffer of the input {name}"
        return f"{changed.size} elements {what} were overwritten, the first {where}"
