from typing import Any

from xconform.conformance.known import KnownBug
from xconform.conformance.known._timing import is_slower
from xconform.kernels import DType
from xconform.reports.model.effects import SLOW, WAY_ROUND


def witness(device: Any) -> bool:
    import torch

    side, dtype = (
        (128, torch.float32) if torch.device(device).type == "cpu" else (2048, torch.bfloat16)
    )
    x, table = (
        torch.ones(s, dtype=dtype, device=device) for s in ((side, side), (side // 32, side, 2))
    )
    if torch.device(device).type == "cpu":
        multiply = torch._weight_int4pack_mm_for_cpu
        q = torch._convert_weight_to_int4pack_for_cpu(x.int(), 2)
    else:
        multiply = torch._weight_int4pack_mm
        q = torch._convert_weight_to_int4pack(x[:, ::2].byte().contiguous(), 8)
    what = f"{side}^3 with int4 weights, against scaling them and mm"
    return is_slower(what, lambda: multiply(x, q, 32, table), lambda: x @ (x * 2), 2)


BUG = KnownBug(
    title="torch._weight_int4pack_mm with many rows is far slower than dequantising and mm",
    package="torch",
    backends=("cpu", "cuda"),
    operations=("quantized",),
    effect=SLOW,
    context=WAY_ROUND,
    when="int4 weights, and more than 32 rows",
    ordinary=True,
    trigger=lambda problem: problem.dtype is DType.W4A16 and problem.m > 32,
    examples=["quantized w4a16 128x128x128 activations=bf16 group=32"],
    witness=witness,
)
