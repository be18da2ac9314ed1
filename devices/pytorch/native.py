"""The kernel `native`: the vendor's library, through torch's own operators."""

from collections.abc import Callable
from functools import cache, cached_property

import torch

from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.limits import grouped_limit
from xconform.kernels import Arithmetic, Call, Capability, DType, Problem
from xconform.kernels.capability import EVERYTHING
from xconform.kernels.dtypes import BASIC, FP8

_INT_MM = Capability(name="_int_mm", layouts={"out": ("row-major", "offset")}, calls=("out=",))
_SCALED_MM = Capability(
    name="_scaled_mm", calls=("bias", "row scales", "result scale", "out=", "relaxed mode")
)


class NativeKernel(TorchKernel):
    name = "native"
    has_forms = validates = prepares_only_b = True

    def arithmetic(self, dtype: DType) -> Arithmetic:
        return self.device.native_arithmetic(dtype)

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if operation != Problem.operation:
            return self._operations(operation, dtype)
        listed = super().capability_for(operation, dtype)
        # The limits of a dtype that the device lacks would be told instead of the lack.
        return self._capabilities[dtype] if listed and not self.device.lacks(dtype) else listed

    @cached_property
    def _operations(self) -> Callable[[str, DType], Capability | None]:
        return cache(self.device.native_operation)

    @cached_property
    def _capabilities(self) -> dict[DType, Capability]:
        usual = {DType.I8: _INT_MM, **dict.fromkeys(FP8, _SCALED_MM)}
        narrowed = self.device.native_capability
        return {dtype: narrowed(dtype, usual.get(dtype, EVERYTHING)) for dtype in (*BASIC, *FP8)}

    def refuses(self, problem: Problem) -> str | None:
        if reason := super().refuses(problem):
            return reason
        if problem.operation != Problem.operation:
            inner = getattr(problem, "forward", problem)
            is_dense = isinstance(inner, Problem)
            return self.device.native_refuses(inner) if is_dense else grouped_limit(problem)
        return _no_operator(problem) or self.device.native_refuses(problem)

    def compute(self, call: Call) -> torch.Tensor | None:
        result: torch.Tensor = self.device.native_source(call.problem).run(call)
        return result if call.problem.allocates else None


def _no_operator(problem: Problem) -> str | None:
    """Why torch has no operator for `problem`, on any backend."""
    if problem.dtype.is_fp8:
        return "_scaled_mm takes no bias in fp8" if problem.c and problem.out_dtype.is_fp8 else None
    widened = problem.out_dtype is not problem.dtype.outputs[0]
    if widened and not {"matmul", "linear", "in-place update"}.isdisjoint(problem.calls):
        return "only mm, addmm, bmm and baddbmm take out_dtype"
    return "out_dtype needs torch 2.8" if widened and torch.__version__ < "2.8" else None
