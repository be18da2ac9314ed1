"""Makes operands from small tables and compares results with them, in bulk and with no GEMM."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from xconform.kernels import DType, Layout, View
from xconform.kernels.dtypes import Array, bits, widen

_SLACK = 1 << 16  # elements around an operand, where a stray write harms nothing


class Workbench:
    """This one works on the host, and uploads. An array is a NumPy array, or the backend's own."""

    seconds_per_element: float | None = 4e-9
    """Its nominal cost. None if that is nothing beside the cost of a launch."""

    def __init__(self, device: Any) -> None:
        self.device = device

    def array(self, data: Array, dtype: DType = DType.F32) -> Any:
        return np.asarray(data.astype(np.float32).astype(dtype.numpy))

    def indices(self, data: Array) -> Any:
        return data

    def operand(self, name: str, layout: Layout, dtype: DType, values: Any) -> View:
        """`values` in that layout. They are an array of that type, which may be broadcast."""
        flat = np.zeros(layout.offset + layout.span, dtype.numpy)
        bits(layout.over(flat))[...] = bits(np.asarray(values))
        self.device.upload(buffer := self.device.allocate(dtype, flat.size + _SLACK), flat)
        return View(layout.shape, layout.strides, layout.offset, buffer=buffer, dtype=dtype)

    def wide(self, values: Any, dtype: DType = DType.F32) -> Any:
        """An array of `dtype` in f32, for arithmetic."""
        return widen(np.asarray(values), np.float32)

    def differs(self, result: View, expected: Any, allowed: float) -> Any:
        """Whether any element does, as `answers` takes it. `expected` is wide."""
        self.device.synchronize()
        flat = np.empty(result.offset + result.span, result.dtype.numpy)
        self.device.download(result.buffer, flat)
        return not (abs(self.wide(result.over(flat)) - expected) <= allowed).all()

    def answers(self, pending: Sequence[Any]) -> list[bool]:
        return list(map(bool, pending))

    @contextmanager
    def tracing(self, names: list[set[str]]) -> Iterator[Callable[[], None]]:
        """Call what it gives before each launch.

        When it ends, `names` has the names of the kernels of each, if the device can tell.
        """
        yield lambda: None
