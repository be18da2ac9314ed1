from typing import Any

from xconform.conformance.known import KnownBug, distinct, in_dtypes, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    return problem.dtype.is_fp8 and problem.k == 0


def witness(device: Any) -> bool:
    import torch

    one, a = torch.ones((), device=device), torch.ones(2, 0, device=device).to(torch.float8_e4m3fn)
    torch._scaled_mm(a, a.T, one, one, out_dtype=torch.float32, out=(out := 7 * one.repeat(2, 2)))
    return shows("sums of no terms, in an out that held 7", distinct(out), right=[0], wrong=[7])


BUG = KnownBug(
    title="torch._scaled_mm on CPUs with AMX leaves the output unwritten when K is 0",
    package="torch",
    backends=("cpu",),
    effect=WRONG,
    when="fp8 with K = 0",
    trigger=trigger,
    examples=in_dtypes("e4m3 e5m2", "{} 2x2x0"),
    witness=witness,
)
