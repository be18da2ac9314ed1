"""The base of kernels that work on torch tensors."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from xconform.kernels import Call, DType, Kernel, Pace, Problem, View
from xconform.kernels.dtypes import Array

if TYPE_CHECKING:
    from xconform.devices.pytorch.device import TorchDevice

TORCH_DTYPES = {
    DType.F64: torch.float64,
    DType.TF32: torch.float32,
    DType.F32: torch.float32,
    DType.F16: torch.float16,
    DType.BF16: torch.bfloat16,
    DType.I8: torch.int8,
    DType.E4M3: torch.float8_e4m3fn,
    DType.E5M2: torch.float8_e5m2,
    DType.I32: torch.int32,
}
DTYPES_OF_TORCH = {value: key for key, value in TORCH_DTYPES.items()}  # f32 comes after tf32


def host_tensor(data: Array, dtype: torch.dtype) -> torch.Tensor:
    """A CPU tensor over the bytes of `data`. torch knows none of ml_dtypes' types."""
    return torch.from_numpy(data.view(np.dtype(f"i{data.itemsize}"))).view(dtype)


def tensor(view: View) -> torch.Tensor:
    """`view` as a tensor over the same memory."""
    buffer: torch.Tensor = view.buffer
    return buffer.as_strided(view.shape, view.strides, view.offset)


def view_of(result: torch.Tensor) -> View:
    """A tensor as a view of its whole storage."""
    count = result.untyped_storage().nbytes() // result.element_size()
    return View(
        tuple(result.shape),
        result.stride(),
        int(result.storage_offset()),
        buffer=result.detach().as_strided((count,), (1,), 0),
        dtype=DTYPES_OF_TORCH[result.dtype],
    )


class TorchKernel(Kernel):
    """Runs `compute` under the stream and the precision mode that a call asks for."""

    def __init__(self, device: TorchDevice) -> None:
        self.device = device

    @abstractmethod
    def compute(self, call: Call) -> torch.Tensor | None:
        """Issue the product on torch's current stream. Returns it, unless it is in `call.out`."""

    def refuses(self, problem: Problem) -> str | None:
        return self.device.lacks(problem.dtype)

    def pace(self, dtype: DType) -> Pace:
        return self.device.pace(dtype)

    def launch(self, call: Call, stream: Any = None) -> None:
        def work() -> None:
            with self.device.precision(call.problem):
                result = self.compute(call)
            if result is None:
                return
            if result.device.type != self.device.type:
                raise TypeError(f"the result is on {result.device}, not on {self.device.type}")
            call.result = view_of(result)

        if stream is None:
            work()
        else:
            self.device.run_on(stream, work)
