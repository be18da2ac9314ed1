"""The sweep's operands as tensors, made and compared on the device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from xconform.devices.workbench import Part, Workbench, is_narrow
from xconform.kernels import Layout, View
from xconform.kernels.dtypes import Array
from xconform.kernels.layout import round_up
from xconform.kernels.numbers import poison
from xconform.kernels.operation import Product, Values
from xconform.kernels.picking import Picked

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ALIGNMENT = 16  # bytes, of the widest type
# Off the CPU, a piece is as large as its temporaries allow: about 0.5 GB for a bound in f32.
_DEVICE_PIECE = 1 << 25
_LARGE, _MOST_CACHED = 1 << 23, 1 << 30  # elements, and bytes


class TorchWorkbench(Workbench):
    """Its arrays are the integers of the same bits, since few operators take fp8."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self.seconds_per_element = 1.5e-9 if device.type == "cpu" else None
        if device.type != "cpu":
            self.piece = _DEVICE_PIECE

    def _send(self, arrays: Sequence[Array]) -> list[torch.Tensor]:
        starts, end = [], 0
        for array in arrays:
            starts.append(end)
            end += round_up(array.nbytes, _ALIGNMENT)
        host = self._host_bytes(end)
        memory = host.numpy()
        for array, start in zip(arrays, starts, strict=True):
            np.ndarray(array.shape, array.dtype, memory, start)[...] = array
        sent = self._upload(host)
        typed = {kind: sent.view(_torch_type(kind)) for kind in {x.dtype for x in arrays}}
        return [
            typed[x.dtype].as_strided(x.shape, Layout.dense(*x.shape).strides, start // x.itemsize)
            for x, start in zip(arrays, starts, strict=True)
        ]

    def _host_bytes(self, count: int) -> torch.Tensor:
        return torch.empty(count, dtype=torch.int8, device="cpu")

    def _upload(self, host: torch.Tensor) -> torch.Tensor:
        return host.to(self.device.place)

    def _take(
        self, table: torch.Tensor, axis: int, indices: torch.Tensor, out: torch.Tensor | None = None
    ) -> torch.Tensor:
        if axis == table.ndim - 1 and not table.is_complex():
            # Along the last axis, `index_select` is three or four times slower on the CPU.
            return torch.gather(table, axis, indices.expand(*table.shape[:-1], -1), out=out)
        return torch.index_select(table, axis, indices, out=out)

    def _poison(self, view: View) -> None:
        whole = Layout((view.span,), (1,), view.offset)
        if view.dtype.itemsize > 8:  # as two integers for each element, since its halves are alike
            whole = Layout((2 * view.span,), (1,), 2 * view.offset)
        size = min(view.dtype.itemsize, 8)
        pattern = poison(view.dtype).view(f"i{size}")[0]
        _elements(view.buffer.view(_BITS[size]), whole).fill_(int(pattern))

    def _write(
        self, view: View, layout: Layout, table: torch.Tensor, picks: Sequence[Any], part: Part
    ) -> None:
        target = _elements(view.buffer.view(table.dtype), layout)
        elements = self._gather(table, picks, part, target if target.is_contiguous() else None)
        if elements is not target:
            target.copy_(elements)

    def _wait(self) -> None:
        """The comparison is queued behind the launch."""

    def _read(self, view: View, layout: Layout) -> torch.Tensor:
        elements = _elements(view.buffer, layout)
        return elements.float() if is_narrow(view.dtype) else elements

    def _any_false(self, flags: torch.Tensor) -> torch.Tensor:
        return ~flags.all()

    def answers(self, pending: Sequence[torch.Tensor]) -> list[bool]:
        return torch.stack(list(pending)).tolist() if pending else []


@cache
def _torch_type(kind: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, kind)).dtype


def _elements(buffer: torch.Tensor, layout: Layout) -> torch.Tensor:
    return buffer.as_strided(layout.shape, layout.strides, layout.offset)


class CudaWorkbench(TorchWorkbench):
    def stage(self, problem: Product, picked: Picked, values: Values) -> Any:
        if max(layout.span for layout in problem.layouts.values()) > _LARGE:
            self._give_back()
        return super().stage(problem, picked, values)

    def answers(self, pending: Sequence[torch.Tensor]) -> list[bool]:
        found = super().answers(pending)
        self._give_back()
        return found

    def _give_back(self) -> None:
        """Blocks of ever new sizes pile up in torch's cache, and other workers need the room."""
        place = self.device.place
        if torch.cuda.memory_reserved(place) - torch.cuda.memory_allocated(place) > _MOST_CACHED:
            torch.cuda.empty_cache()

    def _host_bytes(self, count: int) -> torch.Tensor:
        """Pinned, since a copy from other memory waits for all that is queued."""
        return torch.empty(count, dtype=torch.int8, device="cpu", pin_memory=True)

    def _upload(self, host: torch.Tensor) -> torch.Tensor:
        return host.to(self.device.place, non_blocking=True)

    @contextmanager
    def tracing(self, names: list[set[str]]) -> Iterator[Callable[[], None]]:
        """The profiler lists kernels in order, and an empty sleep marks each launch."""
        options: dict[str, Any] = {"use_device": "cuda", "use_cpu": False, "use_kineto": True}
        with torch.autograd.profiler.profile(**options) as profile:
            yield lambda: torch.cuda._sleep(0)
            self.device.synchronize()
        events = profile.kineto_results.events()
        cuda = torch._C._autograd.DeviceType.CUDA
        kernels = [(x.correlation_id(), x.name()) for x in events if x.device_type() == cuda]
        for _, name in sorted(kernels):
            if "spin_kernel" in name:
                names.append(set())
            elif names and "at::native" not in name and not name.startswith("Mem"):
                names[-1].add(name)
