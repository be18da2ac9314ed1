"""The default device: torch's real CPU GEMM, with streams on worker threads."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from xconform.devices.device import Facts, untried_cpu
from xconform.devices.fences import host_memory
from xconform.devices.host_streams import HostStream, HostStreams
from xconform.devices.memory import usable_memory
from xconform.devices.pytorch import int8
from xconform.devices.pytorch.operators import Source
from xconform.devices.pytorch.tensors import TORCH_DTYPES
from xconform.devices.pytorch.versions import cpu_libraries
from xconform.devices.torch_device import TorchDevice
from xconform.devices.workbench import Workbench
from xconform.kernels import Arithmetic, Capability, DType, Kernel, Pace
from xconform.kernels.dtypes import Array, bits
from xconform.kernels.operation import Product
from xconform.kernels.operations import Quantized

# On two cores with AVX2, where torch multiplies the narrow types in plain loops.
_GFLOPS = {DType.F64: 40, DType.F32: 80, DType.TF32: 80, DType.F16: 2, DType.BF16: 2, DType.I8: 2}
_GFLOPS |= {DType.C64: 80, DType.C128: 40, DType.W4A16: 2, DType.W8A16: 2}
_CAPABILITIES: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # torch 2.11 on
# Those by which torch chooses a GEMM.
_EXTENSIONS = ("avx2", "avx512_f", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16", "neon")
# With AMX, torch hands fp8 to oneDNN, which has only its reference loop for it.
_FP8_GFLOPS = 0.01 if _CAPABILITIES.get("amx_int8") else 20
_Bytes = ctypes.c_char * 2**46


class CpuDevice(TorchDevice):
    type = "cpu"
    streams: HostStreams

    def make_streams(self) -> HostStreams:
        # torch.cpu.Stream does nothing, so a test that passed on it would prove nothing.
        return HostStreams(self.type, self.index)

    def run_on(self, stream: HostStream, work: Callable[[], None]) -> None:
        stream.submit(work)

    # Not `copy_`, which wakes a thread on every core for a few microseconds of work.
    def upload(self, buffer: torch.Tensor, data: Array, start: int = 0) -> None:
        _memory(buffer, data, start)[...] = bits(data)
        torch.autograd.graph.increment_version(buffer)  # a sound cache may be keyed on that

    def download(self, buffer: torch.Tensor, data: Array, start: int = 0) -> None:
        bits(data)[...] = _memory(buffer, data, start)

    def allocate_fenced(self, dtype: DType, count: int) -> torch.Tensor:
        return torch.frombuffer(host_memory(count * dtype.itemsize), dtype=TORCH_DTYPES[dtype])

    def workbench(self) -> Workbench:
        """NumPy gathers and compares in half the time that torch takes."""
        bench = Workbench(self)
        bench.seconds_per_element = 1.5e-9
        return bench

    @contextmanager
    def using_threads(self, count: int) -> Iterator[None]:
        """Only torch's own setting reaches the MKL inside it, and QNNPACK's pool."""
        before = torch.get_num_threads()
        with super().using_threads(count):
            torch.set_num_threads(count)
            try:
                yield
            finally:
                torch.set_num_threads(before)

    def synchronize(self) -> None:
        self.streams.synchronize()

    def close(self) -> None:
        self.streams.close()

    def read_facts(self) -> Facts:
        return Facts(
            name=_CAPABILITIES.get("cpu_name") or platform.processor() or platform.machine(),
            driver=torch.backends.cpu.get_cpu_capability(),
            kind="cpu",
            cores=os.cpu_count() or 1,
            memory=usable_memory(),
            versions={"torch": str(torch.__version__), **cpu_libraries()},
            details={"extensions": " ".join(filter(_CAPABILITIES.get, _EXTENSIONS)) or "none"},
            untried=untried_cpu(),
        )

    def native_operation(self, operation: str, dtype: DType) -> Capability | None:
        if (operation, dtype) == (Quantized.operation, DType.W8A8):
            return int8.POINTWISE
        return super().native_operation(operation, dtype)

    def native_source(self, problem: Product) -> Source:
        if isinstance(problem, Quantized) and problem.dtype is DType.W8A8:
            return int8.cpu_pointwise_source(problem)
        return super().native_source(problem)

    def operation_refuses(self, problem: Product) -> str | None:
        return None  # torch has no fallback for it, so an operator that is absent raises

    def native_arithmetic(self, dtype: DType) -> Arithmetic:
        saturates = dtype is DType.W8A8 and int8.onednn_saturates()
        return replace(self.arithmetic(dtype), full_activations=not saturates)

    def kernels(self) -> Sequence[Kernel]:
        return [*super().kernels(), *self._engines]

    @cached_property
    def _engines(self) -> Sequence[Kernel]:
        return int8.engine_kernels(self)

    def pace(self, dtype: DType) -> Pace:
        if dtype is DType.W8A8:  # each problem packs its weight, and oneDNN generates code for it
            return Pace(gflops=5, launch=0.002, tile=32)
        return Pace(gflops=_GFLOPS.get(dtype, _FP8_GFLOPS), launch=0.0001)


def _memory(buffer: torch.Tensor, like: Array, start: int) -> Array:
    """Not through `numpy()`, after which torch can no longer resize the storage."""
    whole = memoryview(_Bytes.from_address(buffer.data_ptr()))
    return np.ndarray(buffer.numel(), bits(like).dtype, whole)[start : start + like.size]
