from typing import Any

from xconform.conformance.known import Errors, KnownBug, raised
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import ERROR


def trigger(problem: Quantized) -> bool:
    return problem.dtype is DType.W8A16 and not problem.out.size


def witness(device: Any) -> Errors:
    import torch

    x, q = torch.ones(0, 16, device=device), torch.ones(8, 16, dtype=torch.int8, device=device)
    scales = torch.ones(8, device=device)
    return raised(lambda: (torch._weight_int8pack_mm(x, q, scales), scales.fill_(1)))


BUG = KnownBug(
    title="torch._weight_int8pack_mm on CUDA makes the next call raise if its output is empty",
    package="torch",
    backends=("cuda",),
    operations=("quantized",),
    effect=ERROR,
    context="*",
    when="w8a16 with M = 0 or N = 0",
    trigger=trigger,
    examples=["quantized w8a16 0x8x16 activations=f32 group=0"],
    witness=witness,
)
