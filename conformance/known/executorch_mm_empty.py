from typing import Any

from xconform.conformance.known import KnownBug, distinct, in_dtypes, shows
from xconform.conformance.known._executorch import exported
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    return not (problem.k or problem.c)


def witness(device: Any) -> bool:
    import torch

    k, ones = torch.export.Dim("k", min=0, max=8), (torch.ones(2, 3), torch.ones(3, 2))
    mm = exported(torch.mm, ones, xnnpack=False, dynamic=({1: k}, {0: k}))
    mm(*ones)
    got = distinct(mm(torch.ones(2, 0), torch.ones(0, 2)))
    return shows("the elements of a product with K = 0", got, right=[0], wrong=[3])


BUG = KnownBug(
    title="ExecuTorch's mm returns the result of the call before when K = 0",
    package="executorch",
    backends=("executorch",),
    kernel=lambda kernel: kernel.name == "portable",
    effect=WRONG,
    when="K = 0, with no C",
    trigger=trigger,
    examples=in_dtypes("f32 f16 bf16", "{} 2x2x0 allocate=yes"),
    witness=witness,
)
