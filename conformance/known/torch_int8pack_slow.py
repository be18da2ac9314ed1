from typing import Any

from xconform.conformance.known import KnownBug
from xconform.conformance.known._timing import is_slower
from xconform.kernels import DType
from xconform.reports.model.effects import SLOW, WAY_ROUND


def witness(device: Any) -> bool:
    import torch

    side = 128 if torch.device(device).type == "cpu" else 1024
    q = torch.ones(side, side, dtype=torch.int8, device=device)

    def loses(dtype: Any) -> bool:
        x, scales = q.to(dtype), q[0].to(dtype)
        packed = torch._weight_int8pack_mm
        what = f"{side}^3 with int8 weights and {dtype}, against scaling them and mm in f32"
        return is_slower(
            what, lambda: packed(x, q, scales), lambda: x.float() @ (q * scales).float(), 2
        )

    return any(map(loses, (torch.float32, torch.float16, torch.bfloat16)))


BUG = KnownBug(
    title="torch._weight_int8pack_mm with many rows is far slower than dequantising and mm",
    link="https://github.com/pytorch/pytorch/issues/190529",
    package="torch",
    backends=("cpu", "cuda"),
    operations=("quantized",),
    effect=SLOW,
    context=WAY_ROUND,
    when="int8 weights, and more than 32 rows",
    ordinary=True,
    trigger=lambda problem: problem.dtype is DType.W8A16 and problem.m > 32,
    examples=["quantized w8a16 128x128x128 activations=f16 group=0"],
    witness=witness,
)
