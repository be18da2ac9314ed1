from typing import Any

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    return problem.dtype.is_fp8 and problem.c is not None and not problem.c.is_dense


def witness(device: Any) -> bool:
    import torch

    a = torch.zeros(16, 16, device=device).to(torch.float8_e4m3fn)
    bias = torch.tensor([1, 2], dtype=torch.bfloat16, device=device).repeat(16)[::2]
    one = torch.ones((), device=device)
    got = torch._scaled_mm(a, a.T, one, one, bias=bias, out_dtype=torch.bfloat16)
    return shows("a bias of ones, with a 2 between them", distinct(got), right=[1], wrong=[1, 2])


BUG = KnownBug(
    title="torch._scaled_mm on CUDA takes a strided bias for a contiguous one",
    package="torch",
    backends=("cuda",),
    effect=WRONG,
    context="*",
    when="fp8 with a bias that has a stride",
    trigger=trigger,
    examples=["e4m3 16x16x16 b=column-major bias=row c=step2"],
    witness=witness,
)
