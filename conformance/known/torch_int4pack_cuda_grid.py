from typing import Any

from xconform.conformance.known import Errors, KnownBug, raised
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import ERROR


def trigger(problem: Quantized) -> bool:
    return problem.dtype is DType.W4A16 and (problem.m > 16 * 65535 or problem.n > 8 * 65535)


def witness(device: Any) -> Errors:
    """A block takes 16 rows and 8 columns, and the launch grid holds 65,535 blocks each way."""
    import torch

    def product(m: int, n: int) -> None:
        x = torch.ones(m, 32, dtype=torch.bfloat16, device=device)
        q = torch.ones(n, 16, dtype=torch.uint8, device=device)
        table = torch.ones(1, n, 2, dtype=torch.bfloat16, device=device)
        torch._weight_int4pack_mm(x, torch._convert_weight_to_int4pack(q, 2), 32, table).fill_(1)

    product(16 * 65535, 8)
    product(1, 8 * 65535)
    return raised(lambda: product(16 * 65535 + 1, 8), lambda: product(1, 8 * 65536))


BUG = KnownBug(
    title="torch's int4 product on CUDA raises for more than 1,048,560 rows or 524,280 columns",
    package="torch",
    backends=("cuda",),
    operations=("quantized",),
    effect=ERROR,
    context="*",
    when="w4a16 with M over 1,048,560 or N over 524,280",
    trigger=trigger,
    examples=["quantized w4a16 1x524288x32 activations=bf16 group=32"],
    witness=witness,
)
