"""The kernel `native`: the vendor's library, through torch's own operators."""

from functools import cached_property, lru_cache
from types import CodeType

import torch

from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.tensors import TORCH_DTYPES, tensor
from xconform.kernels import Arithmetic, Call, Capability, DType, Problem
from xconform.kernels.capability import EVERYTHING
from xconform.kernels.dtypes import FP8

_INT_MM = Capability(name="_int_mm", layouts={"out": ("row-major", "offset")}, calls=("out=",))
_SCALED_MM = Capability(
    name="_scaled_mm", calls=("bias", "row scales", "result scale", "out=", "relaxed mode")
)


class NativeKernel(TorchKernel):
    name = "native"
    has_forms = validates = True

    def arithmetic(self, dtype: DType) -> Arithmetic:
        return self.device.native_arithmetic(dtype)

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        listed = super().capability_for(operation, dtype)
        # The limits of a dtype that the device lacks would be told instead of the lack.
        return self._capabilities[dtype] if listed and not self.device.lacks(dtype) else listed

    @cached_property
    def _capabilities(self) -> dict[DType, Capability]:
        usual = {DType.I8: _INT_MM, **dict.fromkeys(FP8, _SCALED_MM)}
        narrowed = self.device.native_capability
        return {dtype: narrowed(dtype, usual.get(dtype, EVERYTHING)) for dtype in DType}

    def refuses(self, problem: Problem) -> str | None:
        return (
            super().refuses(problem) or _no_operator(problem) or self.device.native_refuses(problem)
        )

    def compute(self, call: Call) -> torch.Tensor | None:
        code = _compiled(native_call(call.problem))
        operands = {name: tensor(getattr(call, name)) for name in call.problem.operands}
        result: torch.Tensor = eval(code, {"torch": torch}, operands)
        return result if call.problem.allocates else None


@lru_cache(1024)
def _compiled(source: str) -> CodeType:
    return compile(source, "torch", "eval")


def native_call(problem: Problem) -> str:
    """As source over tensors named as the operands are, so that a reproducer makes this call."""
    out = "" if problem.output == "fresh" else ", out=out"
    out_dtype = f", out_dtype={TORCH_DTYPES[problem.out_dtype]}"
    if problem.dtype.is_fp8:
        more = ", bias=c" * bool(problem.c) + ", scale_result=scale_out" * bool(problem.scale_out)
        more += ", use_fast_accum=True" * problem.relaxed
        return f"torch._scaled_mm(a, b, scale_a, scale_b{more}{out_dtype}{out})"
    if problem.dtype is DType.I8:
        return f"torch._int_mm(a, b{out})"
    if problem.form == "linear":
        x, weight = (x + "[0]" * (x[0] in problem.vectors) for x in ("a", "b.mT"))
        back = "[..., None]" * ("b" in problem.vectors) + "[None]" * ("a" in problem.vectors)
        return f"torch.nn.functional.linear({x}, {weight}{', c' * bool(problem.c)}){back}"
    if problem.form in ("matvec", "vecmat"):
        axis = -1 if problem.form == "matvec" else -2
        operands = "a, b.squeeze(-1)" if axis == -1 else "a.squeeze(-2), b"
        return f"torch.matmul({operands}{out and f'{out}.squeeze({axis})'}).unsqueeze({axis})"
    options = f", alpha={problem.alpha}, beta={problem.beta}" * bool(problem.c)
    if problem.output == "inplace":
        return f"out.{problem.form}_(a, b{options})"
    options += out_dtype * (problem.out_dtype is not problem.dtype.outputs[0])
    return f"torch.{problem.form}({'c, ' * bool(problem.c)}a, b{options}{out})"


def _no_operator(problem: Problem) -> str | None:
    """Why torch has no operator for `problem`, on any backend."""
    if problem.dtype.is_fp8:
        return "_scaled_mm takes no bias in fp8" if problem.c and problem.out_dtype.is_fp8 else None
    widened = problem.out_dtype is not problem.dtype.outputs[0]
    if widened and not {"matmul", "linear", "in-place update"}.isdisjoint(problem.calls):
        return "only mm, addmm, bmm and baddbmm take out_dtype"
    return "out_dtype needs torch 2.8" if widened and torch.__version__ < "2.8" else None
