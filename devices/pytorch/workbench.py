"""The sweep's operands as tensors, made and compared on the device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from xconform.devices.pytorch.tensors import TORCH_DTYPES, tensor
from xconform.devices.workbench import Workbench
from xconform.kernels import DType, Layout, View
from xconform.kernels.dtypes import Array

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SLACK = 1 << 20  # bytes


class TorchWorkbench(Workbench):
    """Its arrays are the integers of the same bits, since few operators take fp8."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self.seconds_per_element = 1.5e-9 if device.type == "cpu" else None
        self._memory: dict[str, torch.Tensor] = {}

    def array(self, data: Array, dtype: DType = DType.F32) -> torch.Tensor:
        host = super().array(data, dtype)
        return torch.from_numpy(host.view(f"i{dtype.itemsize}")).to(self.device.place)

    def indices(self, data: Array) -> torch.Tensor:
        return torch.from_numpy(data.astype(np.int64)).to(self.device.place)

    def operand(self, name: str, layout: Layout, dtype: DType, values: torch.Tensor) -> View:
        needed = (layout.offset + layout.span) * dtype.itemsize + _SLACK
        if name not in self._memory or len(self._memory[name]) < needed:
            size = 1 << needed.bit_length()
            self._memory[name] = torch.empty(size, dtype=torch.int8, device=self.device.place)
        memory, place = self._memory[name], (layout.shape, layout.strides, layout.offset)
        memory.view(_BITS[dtype.itemsize]).as_strided(*place).copy_(values)
        return View(*place, buffer=memory.view(TORCH_DTYPES[dtype]), dtype=dtype)

    def wide(self, values: torch.Tensor, dtype: DType = DType.F32) -> torch.Tensor:
        return values.view(TORCH_DTYPES[dtype]).float()

    def differs(self, result: View, expected: torch.Tensor, allowed: float) -> torch.Tensor:
        got = tensor(result)
        return ~((got - expected).abs() <= allowed).all() if allowed else got.ne(expected).any()

    def answers(self, pending: Sequence[torch.Tensor]) -> list[bool]:
        return torch.stack(list(pending)).tolist() if pending else []


class CudaWorkbench(TorchWorkbench):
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
