"""The kernel `native`: the vendor's library, through torch's own operators."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property

import torch

from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.limits import grouped_limit
from xconform.devices.pytorch.toolchain import is_from_triton, triton_fault
from xconform.devices.streams import MissingTool
from xconform.kernels import Arithmetic, Call, Capability, DType, Problem
from xconform.kernels.capability import EVERYTHING

_INT_MM = Capability(name="_int_mm", calls=("out=",))
_SCALED_MM = Capability(
    name="_scaled_mm", calls=("bias", "row scales", "result scale", "out=", "relaxed mode")
)


class NativeKernel(TorchKernel):
    name = "native"
    has_forms = validates = prepares_only_b = True

    def arithmetic(self, dtype: DType) -> Arithmetic:
        return self.device.native_arithmetic(dtype)

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        return self._capabilities(operation, dtype)

    @cached_property
    def _capabilities(self) -> Callable[[str, DType], Capability | None]:
        return cache(self._capability)

    def _capability(self, operation: str, dtype: DType) -> Capability | None:
        if operation != Problem.operation:
            found = self.device.native_operation(operation, dtype)
        # The limits of a dtype that the device lacks would be told instead of the lack.
        elif (found := super().capability_for(operation, dtype)) and not self.device.lacks(dtype):
            usual = _INT_MM if dtype is DType.I8 else _SCALED_MM if dtype.is_fp8 else EVERYTHING
            found = self.device.native_capability(dtype, usual)
        return found if not found or found.asked else replace(found, asked=True)

    def refuses(self, problem: Problem) -> str | None:
        if reason := super().refuses(problem):
            return reason
        if problem.operation == Problem.operation:
            return _no_operator(problem) or self.device.native_refuses(problem)
        inner = getattr(problem, "forward", problem)
        usual = grouped_limit(problem)
        if isinstance(inner, Problem):
            usual = self.device.native_refuses(inner)
        return usual or self.device.operation_refuses(problem)

    def compute(self, call: Call) -> torch.Tensor | None:
        try:
            result: torch.Tensor = self.device.native_source(call.problem).run(call)
        except Exception as error:
            # From 2.13, torch compiles some of its own products with Triton, with no fallback.
            if is_from_triton(error) and (fault := triton_fault(self.device.place)):
                raise MissingTool(f"torch compiles some products, and {fault}") from error
            raise
        return result if call.problem.allocates else None


def _no_operator(problem: Problem) -> str | None:
    """Why torch has no operator for `problem`, on any backend."""
    if problem.dtype.is_fp8:
        return "_scaled_mm takes no bias in fp8" if problem.c and problem.out_dtype.is_fp8 else None
    widened = problem.out_dtype is not problem.dtype.outputs[0]
    if widened and not {"matmul", "linear", "in-place update"}.isdisjoint(problem.calls):
        return "only mm, addmm, bmm and baddbmm take out_dtype"
    return None
