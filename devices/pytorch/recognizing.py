"""From a call of one of torch's other GEMM operators to the recipe of a problem like it."""

from collections.abc import Mapping
from typing import Any

import torch

from xconform.devices.pytorch.tensors import DTYPES_OF_TORCH
from xconform.kernels import DType
from xconform.kernels.arrangement import COLUMN, ROW
from xconform.kernels.recipes import plain_of

_DENSE = ("mm", "bmm", "addmm", "baddbmm", "_addmm_activation")
_BLOCKS = {torch.float8_e8m0fnu: DType.MXFP8, torch.float8_e4m3fn: DType.NVFP4}


def recognized(name: str, given: Mapping[str, Any]) -> dict[str, Any] | None:
    """`given` has the operator's arguments by name. None for a dense product, or none at all."""
    a, b = (
        given.get("mat1", given.get("batch1", given.get("self"))),
        given.get("mat2", given.get("batch2")),
    )
    if not (isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)):
        return None
    dtype = DTYPES_OF_TORCH.get(a.dtype)
    if name.startswith("_weight_int4pack_mm") and dtype:
        table = given.get("qScaleAndZeros", given.get("qScale"))
        zeros = "added" if "qScaleAndZeros" in given else "subtracted"
        recipe = {"size": (len(a), table.shape[1], a.shape[1]), "group": given["qGroupSize"]}
        return plain_of(
            "quantized", DType.W4A16, recipe | {"activations": dtype, "zero points": zeros}
        )
    if name == "_weight_int8pack_mm" and dtype:
        recipe = {"size": (len(a), len(b), a.shape[1]), "group": 0, "activations": dtype}
        return plain_of("quantized", DType.W8A16, recipe)
    if min(a.dim(), b.dim()) < 2 or a.layout is not torch.strided or b.layout is not torch.strided:
        return None
    orders = {
        x: COLUMN if one.stride(-2) == 1 < one.stride(-1) else ROW
        for x, one in (("a", a), ("b", b))
    }
    recipe = {"size": (a.shape[-2], b.shape[-1], a.shape[-1]), **orders}
    if "grouped_mm" in name and dtype:
        ragged = {(2, 3): "M", (3, 2): "N", (2, 2): "K"}.get((a.dim(), b.dim()), "")
        count = len(given["offs"]) if ragged else len(a)
        ends = 1 if ragged == "M" else 16  # tokens come in any number
        return plain_of(
            "grouped", dtype, recipe | {"ragged": ragged, "groups": count, "ends": ends}
        )
    if name.startswith("_scaled_mm"):
        return _block_scaled(a, given, recipe)
    if name not in _DENSE or not dtype:
        return None
    recipe |= {"batch": (a.shape[:-2], b.shape[:-2])} if a.dim() > 2 else {}
    recipe |= (
        {"bias": "row" if given["self"].dim() < 2 else "full"} if a is not given["self"] else {}
    )
    if dtype.is_complex:
        views = {f"conjugate {x}": True for x, one in (("a", a), ("b", b)) if one.is_conj()}
        return plain_of("complex", dtype, recipe | views)
    activation = {"activation": "gelu" if given.get("use_gelu") else "relu"}
    return plain_of("fused", dtype, recipe | activation) if name == _DENSE[-1] else None


def _block_scaled(
    a: Any, given: Mapping[str, Any], recipe: dict[str, Any]
) -> dict[str, Any] | None:
    m, n, k = recipe["size"]
    tables = [x[0] if isinstance(x, list) else x for x in (given["scale_a"], given["scale_b"])]
    if dtype := _BLOCKS.get(tables[0].dtype):
        packed = a.dtype is torch.float4_e2m1fn_x2
        dtype = DType.MXFP4 if packed and dtype is DType.MXFP8 else dtype
        recipe |= {"size": (m, n, k * (1 + packed)), "scale storage": "swizzled"}
        return plain_of("block-scaled", dtype, recipe)
    if [x.numel() for x in tables] in ([1, 1], [m, n]):
        return None
    lines = [
        1 if x.numel() >= side * (k // 128) else 128 for x, side in zip(tables, (m, n), strict=True)
    ]
    recipe |= {"lines": lines, "scale storage": "filled"}
    return plain_of("block-scaled", DType.E4M3_BLOCK, recipe)
