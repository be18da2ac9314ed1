from typing import Any

from xconform.conformance.known import KnownBug
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import ANYWHERE, WRONG


def trigger(problem: Problem) -> bool:
    return problem.dtype is DType.BF16 and problem.k > 32 and problem.k % 32 != 0


def witness(device: Any) -> bool:
    import torch

    a, b = (torch.ones(size, dtype=torch.bfloat16, device=device) for size in ((64, 80), (80, 256)))
    a[38, 0] = torch.nan
    return (a @ b).isnan().any(dim=1).nonzero().flatten().tolist() == [37, 38]


BUG = KnownBug(
    title="torch's bf16 product on CPUs with AMX spreads NaN and Inf to the row above",
    package="torch",
    effect=WRONG,
    when="bf16, with K over 32 and no multiple of it",
    context="NaN or Inf inputs",
    shows=["NaN", *ANYWHERE],
    trigger=trigger,
    witness=witness,
)
