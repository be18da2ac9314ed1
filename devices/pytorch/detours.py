"""The obvious ways round a slow operator, as a user of torch would write them.

Only dense products may have a batch or a C, and only fused ones an activation.
"""

from functools import singledispatch
from itertools import pairwise
from typing import Any

import torch

from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.operators import NIBBLES, Source, source_of, unfused
from xconform.devices.pytorch.tensors import TORCH_DTYPES
from xconform.kernels import Arithmetic, Call, DType, Problem
from xconform.kernels.operations import Backward, BlockScaled, Complex, Fused, Grouped, Quantized

_PAD = "torch.nn.functional.pad"
_EXACT_IN_F32 = 1024  # the most int8 terms


class Detour(TorchKernel):
    def __init__(self, device: TorchBackend, name: str, source: Source) -> None:
        super().__init__(device)
        self.name, self.source = name, source

    def arithmetic(self, dtype: DType) -> Arithmetic:
        return self.device.native_arithmetic(dtype)

    def compute(self, call: Call) -> torch.Tensor:
        result: torch.Tensor = self.source.run(call)
        return result


def detours(problem: Any) -> dict[str, Source]:
    """By what each does."""
    product = problem.forward if isinstance(problem, Backward) else problem
    narrow = f".to({TORCH_DTYPES[product.out_dtype]})"
    return {
        name: source_of(problem, lambda _: Source(f"({call}){narrow}"))  # noqa: B023
        for name, call in _calls(product).items()
    }


@singledispatch
def _calls(problem: Any) -> dict[str, str]:
    return {}


@_calls.register
def _dense(problem: Problem) -> dict[str, str]:
    found, dtype, (m, n, k) = {}, problem.dtype, problem.size
    scalars = f"alpha={problem.alpha}, beta={problem.beta}"
    add = "torch.baddbmm" if problem.batch else "torch.addmm"
    if dtype.itemsize < 4:
        wide = "double" if dtype.is_integer and k > _EXACT_IN_F32 else "float"
        a, b = f"a.{wide}()", f"b.{wide}()"
        call = f"{a} @ {b}" + " * scale_a * scale_b" * dtype.is_fp8
        if problem.c:
            call = f"{call} + c" if dtype.is_fp8 else f"{add}(c.{wide}(), {a}, {b}, {scalars})"
        found["widening, multiplying and narrowing"] = call
    if dtype.itemsize > 1 and any(more := [-side % 16 for side in problem.size]):
        sides = (("a", 2, 0), ("b", 1, 2), (f"c.expand({problem.out.shape})", 1, 0))
        a, b, c = (f"{_PAD}({x}, (0, {more[i]}, 0, {more[j]}))" for x, i, j in sides)
        call = f"{add}({c}, {a}, {b}, {scalars})" if problem.c else f"({a} @ {b})"
        found["padding to multiples of 16"] = f"{call}[..., :{m}, :{n}].contiguous()"
    return found


@_calls.register
def _complex(problem: Complex) -> dict[str, str]:
    parts = ", ".join(f"{x}.{part}.contiguous()" for x in "ab" for part in ("real", "imag"))
    product = "lambda p, q, r, s: torch.complex(p @ r - q @ s, p @ s + q @ r)"
    return {"four real products": f"({product})({parts})"}


@_calls.register
def _fused(problem: Fused) -> dict[str, str]:
    return {"the unfused steps": unfused(problem)}


@_calls.register
def _grouped(problem: Grouped) -> dict[str, str]:
    if problem.ragged != "M":
        return {}
    a, b = "a", "b"
    if problem.dtype.is_fp8:
        a, b = (f"({x}.bfloat16() * scale_{x}.bfloat16())" for x in "ab")
    sizes = [end - start for start, end in pairwise((0, *problem.ends))]
    each = f"list(map(torch.mm, {a}.split({sizes}), {b}))"
    return {"a loop over the groups": f"torch.cat({each})"}


@_calls.register
def _quantized(problem: Quantized) -> dict[str, str]:
    if problem.dtype not in (DType.W4A16, DType.W8A16):
        return {}
    q = NIBBLES if problem.dtype is DType.W4A16 else "q"
    groups = f"{q}.unflatten(1, ({problem.scales.shape[0]}, -1))"
    less = "zeros.T[..., None]" if problem.zero_points == "subtracted" else problem.middle
    more = " + zeros.T[..., None]" * (problem.zero_points == "added")
    weight = f"(({groups}.to(a.dtype) - {less}) * scales.T[..., None]{more}).flatten(1).T"
    return {
        "dequantising, then mm": f"a @ {weight}",
        "dequantising, then mm in f32": f"a.float() @ {weight}.float()",
    }


@_calls.register
def _block_scaled(problem: BlockScaled) -> dict[str, str]:
    if DType.U8 in (problem.a_dtype, problem.b_dtype) or problem.storage == "swizzled":
        return {}
    a, b = (
        f"scale_{name}.bfloat16().repeat_interleave({lines}, 0)[:{side}]"
        f".repeat_interleave({problem.block}, 1)[:, :{problem.k}]"
        for name, lines, side in zip("ab", problem.lines, problem.size, strict=False)
    )
    return {"dequantising, then mm": f"(a.bfloat16() * {a}) @ (b.bfloat16() * {b}.T)"}
