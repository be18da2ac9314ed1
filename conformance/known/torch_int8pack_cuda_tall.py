from typing import Any

from xconform.conformance.known import Errors, KnownBug, raised
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import ERROR


def trigger(problem: Quantized) -> bool:
    return problem.dtype is DType.W8A16 and problem.m > 16 * 65535


def witness(device: Any) -> Errors:
    """A block takes 16 rows, and the launch grid holds 65,535 blocks along that side."""
    import torch

    x = torch.ones(16 * 65535 + 1, 1, device=device)
    q, scales = torch.ones(1, 1, dtype=torch.int8, device=device), torch.ones(1, device=device)
    torch._weight_int8pack_mm(x[1:], q, scales).fill_(1)
    return raised(lambda: torch._weight_int8pack_mm(x, q, scales).fill_(1))


BUG = KnownBug(
    title="torch._weight_int8pack_mm on CUDA raises for more than 1,048,560 rows",
    package="torch",
    backends=("cuda",),
    operations=("quantized",),
    effect=ERROR,
    context="*",
    when="w8a16 with M over 1,048,560",
    trigger=trigger,
    examples=["quantized w8a16 1048561x1x1 activations=f32 group=0"],
    witness=witness,
)
