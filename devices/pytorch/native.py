"""The kernel `native`: the vendor's library, through torch's own operators."""

from __future__ import annotations

from typing import Any, cast

import torch

from xconform.devices.pytorch.kernel import TORCH_DTYPES, TorchKernel, tensor
from xconform.kernels import Arithmetic, Call, DType, Problem

_BLAS = ("mm", "addmm", "bmm", "baddbmm")


class NativeKernel(TorchKernel):
    name = "native"
    has_forms = validates = True

    def arithmetic(self, dtype: DType) -> Arithmetic:
        return self.device.native_arithmetic(dtype)

    def refuses(self, problem: Problem) -> str | None:
        return (
            super().refuses(problem) or _no_operator(problem) or self.device.native_refuses(problem)
        )

    def compute(self, call: Call) -> torch.Tensor | None:
        problem = call.problem
        a, b = tensor(call.a), tensor(call.b)
        c = None if call.c is None else tensor(call.c)
        out = None if problem.output == "fresh" else tensor(call.out)
        if problem.dtype.is_fp8:
            result = self.scaled_mm(call, a, b, c, out)
        elif problem.dtype is DType.I8:
            result = self.int_mm(a, b, out)
        elif problem.form == "linear":
            result = torch.nn.functional.linear(a, b.mT, c)
        elif problem.form == "matvec":
            result = torch.matmul(a, b.squeeze(-1), **_out(out, -1)).unsqueeze(-1)
        elif problem.form == "vecmat":
            result = torch.matmul(a.squeeze(-2), b, **_out(out, -2)).unsqueeze(-2)
        else:
            result = _blas(problem, a, b, c, out)
        return result if out is None else None

    def int_mm(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor | None) -> torch.Tensor:
        return torch._int_mm(a, b, **_out(out))

    def scaled_mm(
        self,
        call: Call,
        a: torch.Tensor,
        b: torch.Tensor,
        bias: torch.Tensor | None,
        out: torch.Tensor | None,
    ) -> torch.Tensor:
        assert call.scale_a is not None
        assert call.scale_b is not None
        return torch._scaled_mm(
            a,
            b,
            tensor(call.scale_a),
            tensor(call.scale_b),
            bias=bias,
            scale_result=None if call.scale_out is None else tensor(call.scale_out),
            out_dtype=TORCH_DTYPES[call.problem.out_dtype],
            use_fast_accum=call.problem.relaxed,
            **_out(out),
        )


def _out(out: torch.Tensor | None, without: int | None = None) -> dict[str, Any]:
    if out is None:
        return {}
    return {"out": out if without is None else out.squeeze(without)}


def _blas(
    problem: Problem,
    a: torch.Tensor,
    b: torch.Tensor,
    c: torch.Tensor | None,
    out: torch.Tensor | None,
) -> torch.Tensor:
    options: dict[str, Any] = {} if c is None else {"alpha": problem.alpha, "beta": problem.beta}
    if problem.output == "inplace":
        return cast(torch.Tensor, getattr(out, f"{problem.form}_")(a, b, **options))
    if problem.out_dtype is not problem.dtype.outputs[0]:
        options["out_dtype"] = TORCH_DTYPES[problem.out_dtype]
    operands = (a, b) if c is None else (c, a, b)
    return cast(torch.Tensor, getattr(torch, problem.form)(*operands, **options, **_out(out)))


def _no_operator(problem: Problem) -> str | None:
    """Why torch has no operator for `problem`, on any backend."""
    if problem.dtype is DType.I8 and problem.form != "mm":
        return "_int_mm has no batch and no epilogue"
    if problem.dtype is DType.I8 and not problem.out.is_dense:
        return "_int_mm needs a contiguous output"
    if problem.dtype.is_fp8:
        if problem.form not in ("mm", "addmm"):
            return "_scaled_mm has no batch"
        plain_bias = problem.c and problem.c.shape == (problem.n,) and problem.output != "inplace"
        if problem.c and not (plain_bias and problem.alpha == problem.beta == 1):
            return "_scaled_mm has no alpha or beta, and adds only a bias of N elements"
        if problem.c and problem.out_dtype.is_fp8:
            return "_scaled_mm takes no bias in fp8"
        return None
    widened = problem.out_dtype is not problem.dtype.outputs[0]
    if widened and (problem.form not in _BLAS or problem.output == "inplace"):
        return "only mm, addmm, bmm and baddbmm take out_dtype"
    if widened and torch.__version__ < "2.8":
        return "out_dtype needs torch 2.8"
    return None
