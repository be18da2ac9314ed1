from typing import Any

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import ANYWHERE, WRONG


def trigger(problem: Problem) -> bool:
    return problem.dtype is DType.BF16 and problem.k % 2 == 1 and problem.out.size > 1


def witness(device: Any) -> bool:
    import torch

    a, b = (torch.ones(size, dtype=torch.bfloat16, device=device) for size in ((64, 33), (33, 64)))
    a[0, -1] = torch.inf
    result = a @ b
    nans = shows("NaNs in the row that should be Inf", int(result[0].isnan().sum()), 0, wrong=64)
    return nans and distinct(result[1:]) == [33]


BUG = KnownBug(
    title="torch's bf16 product on some CPUs turns an Inf in the last of an odd K into NaN",
    link="https://github.com/pytorch/pytorch/issues/171034",
    package="torch",
    backends=("cpu",),
    effect=WRONG,
    context="NaN or Inf inputs",
    shows=["NaN", *ANYWHERE],
    when="bf16 with an odd K",
    trigger=trigger,
    examples=["bf16 64x64x33 values=nan-and-inf"],
    witness=witness,
)
