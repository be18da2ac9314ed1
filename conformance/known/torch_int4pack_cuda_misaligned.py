from typing import Any

from xconform.conformance.known import KnownBug, crashes
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import CRASH


def trigger(problem: Quantized) -> bool:
    return problem.dtype is DType.W4A16 and problem.a.offset % 2 == 1


def witness(device: Any) -> bool:
    import torch

    x = torch.ones(129, dtype=torch.bfloat16, device=device)
    q = torch.ones(8, 64, dtype=torch.uint8, device=device)
    packed, table = torch._convert_weight_to_int4pack(q, 8), x[:16].view(1, 8, 2)
    return crashes(lambda: torch._weight_int4pack_mm(x[None, 1:], packed, 128, table).cpu())


BUG = KnownBug(
    title="torch._weight_int4pack_mm on CUDA loses the device to misaligned activations",
    package="torch",
    backends=("cuda",),
    operations=("quantized",),
    effect=CRASH,
    context="*",
    when="w4a16 with an A that starts off 4 bytes",
    trigger=trigger,
    examples=["quantized w4a16 1x16x128 activations=bf16 group=128 a.offset=1"],
    witness=witness,
)
