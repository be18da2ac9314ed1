"""The kernel `triton`: the persistent reference GEMM, compiled for a GPU or interpreted."""

from functools import cached_property
from importlib.util import find_spec
from weakref import WeakSet

import torch

from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.toolchain import triton_fault, triton_missing
from xconform.devices.pytorch.triton.operands import operands_of
from xconform.kernels import Call, Capability, DType, Kernel, Pace, Problem
from xconform.kernels.dtypes import FP8, MOST_USED, SCHEMES

_LEAST_SHARED_BYTES = 48 * 1024

_compiled: WeakSet[Kernel] = WeakSet()


def triton_kernels(device: TorchBackend) -> list[Kernel]:
    if device.type not in ("cpu", "cuda", "xpu", "npu"):
        return []
    return [InterpretedTriton(device) if device.type == "cpu" else CompiledTriton(device)]


class TritonKernel(TorchKernel):
    name = "triton"
    origin = "reference"

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if operation == Problem.operation:
            return super().capability_for(operation, dtype)
        if self.device.type == "npu":  # whose loads ignore an inner stride
            return None
        # The interpreter multiplies and rounds bf16 wrongly, which the dense rows report.
        outputs = (DType.F32, DType.F16) if self.interpreted else MOST_USED
        listed = operation in ("quantized", "block-scaled") or (
            operation == "grouped" and dtype in outputs
        )
        return Capability(name="this kernel", outputs=outputs) if listed else None


class InterpretedTriton(TritonKernel):
    interpreted = True

    def refuses(self, problem: Problem) -> str | None:
        if _compiled:
            return "Triton's interpreter patches the whole process, so it stays off beside a GPU"
        return super().refuses(problem) if self._installed else triton_missing(self.device.type)

    @cached_property
    def _installed(self) -> bool:
        return find_spec("triton") is not None

    def pace(self, dtype: DType) -> Pace:
        return Pace(gflops=0.25 if dtype in SCHEMES else 1, launch=0.005, tile=128)

    def compute(self, call: Call) -> None:
        from xconform.devices.pytorch.triton import launch

        if call.problem.operation != Problem.operation and call.problem.out.size:
            launch.interpret_family(call)
            return
        for operands in operands_of(call) if call.problem.out.size else ():
            launch.interpret(operands, self.device.facts.cores)


class CompiledTriton(TritonKernel):
    def __init__(self, device: TorchBackend) -> None:
        super().__init__(device)
        _compiled.add(self)
        properties = device.module.get_device_properties(device.index)
        self._shared_bytes = getattr(
            properties, "shared_memory_per_block_optin", _LEAST_SHARED_BYTES
        )
        nvidia = device.type == "cuda" and not torch.version.hip
        self._has_descriptors = nvidia and properties.major >= 9
        self._lacks: dict[DType, str] = {}
        if device.type == "npu":
            self._lacks = dict.fromkeys((DType.F64, *FP8), "Triton for Ascend has no f64 or fp8")
        elif torch.version.hip and "gfx942" not in getattr(properties, "gcnArchName", ""):
            self._lacks = {DType.TF32: "of AMD's GPUs, Triton has tf32 only on gfx942"}

    def refuses(self, problem: Problem) -> str | None:
        reason = super().refuses(problem) or self._lacks.get(problem.dtype)
        return reason or triton_fault(self.device.place)

    def compute(self, call: Call) -> None:
        from xconform.devices.pytorch.triton import families, launch

        # Triton launches on the current device, which in a new thread is the first.
        with self.device.module.device(self.device.index):
            if call.problem.operation != Problem.operation and call.problem.out.size:
                families.launch(call, families.compiled, 64, self.device.facts.cores)
                return
            for operands in operands_of(call) if call.problem.out.size else ():
                tuned = self._has_descriptors and launch.suits_descriptors(operands)
                run = launch.with_descriptors if tuned else launch.portable
                run(operands, self.device.facts.cores, self._shared_bytes)
