from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    if problem.dtype is not DType.W4A16:
        return False
    by_column = problem.scales.strides[0] < problem.scales.strides[1]
    return bool(by_column and problem.scales.shape[0] > 1)


def witness(device: Any) -> bool:
    import torch

    # Every weight is 9 - 8, however it is packed.
    x = torch.ones(1, 128, dtype=torch.bfloat16, device=device)
    packed = torch.full((16, 64), 0x99, dtype=torch.uint8, device=device)
    multiply = torch._weight_int4pack_mm_for_cpu
    if x.device.type != "cpu":
        multiply, packed = torch._weight_int4pack_mm, torch._convert_weight_to_int4pack(packed, 8)
    memory = torch.arange(64, dtype=x.dtype, device=device)
    transposed = memory.view(16, 2, 2).transpose(0, 1)
    tables = transposed, transposed.contiguous(), memory.view(2, 16, 2)
    given, right, misread = (multiply(x, packed, 64, table)[0].tolist() for table in tables)
    return shows("the product with a transposed table", given, right, wrong=misread)


BUG = KnownBug(
    title="torch's int4 product takes a strided table of scales for a contiguous one",
    package="torch",
    backends=("cpu", "cuda"),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="w4a16 with several groups, and scales that are not row-major",
    trigger=trigger,
    examples=["quantized w4a16 1x16x128 activations=bf16 group=64 scales=column-major"],
    witness=witness,
)
