from typing import Any

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    return problem.dtype.is_fp8 and problem.k == 0 and problem.c is not None


def witness(device: Any) -> bool:
    import torch

    one, a = torch.ones((), device=device), torch.ones(16, 16, device=device)
    a, bias = a.to(torch.float8_e4m3fn)[:, :0], torch.full((16,), 7.0, device=device).bfloat16()
    got = torch._scaled_mm(a, a.T, one, one, bias=bias, out_dtype=torch.bfloat16)
    return shows("a bias of 7 plus sums of no terms", distinct(got), right=[7], wrong=[0])


BUG = KnownBug(
    title="torch._scaled_mm on CUDA leaves out the bias when K is 0",
    package="torch",
    backends=("cuda",),
    effect=WRONG,
    context="*",
    when="fp8 with K = 0 and a bias",
    trigger=trigger,
    examples=["e4m3 1x16x0 a=round16+pad16 b=column-major+round16+pad16 bias=row"],
    witness=witness,
)
