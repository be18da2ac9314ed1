"""The smallest Triton kernels, which show what the compiler can do here. This imports Triton."""

import torch
import triton
import triton.language as tl

from xconform.devices.pytorch.tensors import TORCH_DTYPES
from xconform.kernels import DType

_SIDE = 64  # the least for which Hopper's own instructions are used


def store_one(out: tl.tensor) -> None:
    tl.store(out, 1.0)


def square(x: tl.tensor, out: tl.tensor, SIDE: tl.constexpr, PRECISION: tl.constexpr) -> None:
    places = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    tile = tl.load(x + places)
    total = tl.dot(tile, tile, input_precision=PRECISION, out_dtype=out.dtype.element_ty)
    tl.store(out + places, total)


def precision_of(dtype: DType, place: torch.device) -> str:
    """For `tl.dot`. Ascend has its own name for a reduced f32."""
    return "ieee" if dtype is not DType.TF32 else "hf32" if place.type == "npu" else "tf32"


def run(place: torch.device) -> None:
    with getattr(torch, place.type).device(place.index):
        triton.jit(store_one)[(1,)](torch.empty(1, device=place))


def dot_code(place: torch.device, dtype: DType) -> str:
    """Every stage of the code for a product of two tiles. It is compiled, and not launched."""
    wide = {DType.I8: DType.I32, DType.F64: DType.F64}.get(dtype, DType.F32)
    x, out = (torch.empty(1, dtype=TORCH_DTYPES[one], device=place) for one in (dtype, wide))
    with getattr(torch, place.type).device(place.index):
        compiled = triton.jit(square).warmup(x, out, _SIDE, precision_of(dtype, place), grid=(1,))
    return "\n".join(code for code in compiled.asm.values() if isinstance(code, str))
