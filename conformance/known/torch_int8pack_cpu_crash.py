from typing import Any

from xconform.conformance.known import KnownBug, crashes
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import CRASH


def trigger(problem: Quantized) -> bool:
    if problem.dtype is not DType.W8A16 or problem.out_dtype is not DType.BF16:
        return False
    return any(x % 16 for one in (problem.a, problem.q) for x in (one.strides[0], one.offset))


def witness(device: Any) -> bool:
    import torch

    x = torch.ones(4, 20, dtype=torch.bfloat16, device=device)
    q = torch.ones(8, 20, dtype=torch.int8, device=device)
    return crashes(lambda: torch._weight_int8pack_mm(x, q, x[0, :8]).cpu())


BUG = KnownBug(
    title="torch._weight_int8pack_mm on the CPU crashes on bf16 rows that are not aligned",
    link="https://github.com/pytorch/pytorch/issues/136709",
    package="torch",
    backends=("cpu",),
    operations=("quantized",),
    effect=CRASH,
    context="*",
    when="w8a16 with bf16 activations, and rows that do not start at multiples of 16 elements",
    ordinary=True,
    trigger=trigger,
    examples=["quantized w8a16 4x8x20 activations=bf16 group=0"],
    witness=witness,
)
