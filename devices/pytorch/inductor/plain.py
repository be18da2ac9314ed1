"""The kernel `inductor`: `torch.compile` as a model would use it, with all its rewrites."""

from dataclasses import replace
from typing import Any

import torch

from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.operators import Source, native_call, source_of, unfused
from xconform.devices.pytorch.toolchain import cpp_fault, triton_fault
from xconform.kernels import Arithmetic, Call, Capability, DType, Pace, Problem
from xconform.kernels.dtypes import MOST_USED
from xconform.kernels.operations import Fused

_COMPILE = "@torch.compile(fullgraph=True, dynamic=False)"


class CompiledKernel(TorchKernel):
    name = "inductor"
    origin = "reference"  # a fault of the compiler is not held against the device
    has_forms = True

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if operation == "fused" and dtype is DType.I8 and self.device.type == "cpu":
            return Capability()
        return Capability() if operation in ("fused", "backward") and dtype in MOST_USED else None

    def refuses(self, problem: Problem) -> str | None:
        if reason := super().refuses(problem):
            return reason
        return cpp_fault() if self.device.type == "cpu" else triton_fault(self.device.place)

    def arithmetic(self, dtype: DType) -> Arithmetic:
        return self.device.native_arithmetic(dtype)

    def pace(self, dtype: DType) -> Pace:
        return replace(super().pace(dtype), compile=3)

    def source(self, problem: Any) -> Source:
        if not isinstance(problem, Fused):
            return source_of(problem, native_call, _COMPILE)
        names = ", ".join(name for name in problem.operands if name != "out")
        lines = (_COMPILE, f"def product({names}):", f"    return {unfused(problem)}")
        return Source(f"product({names})", lines)

    def compute(self, call: Call) -> torch.Tensor:
        # Dynamo keeps only eight compiles for each piece of code, and all of this is one file's.
        with torch._dynamo.config.patch(recompile_limit=1000, accumulated_recompile_limit=1000):
            result: torch.Tensor = self.source(call.problem).run(call)
        return result
