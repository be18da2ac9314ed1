from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    return problem.dtype.is_fp8 and not all(x.is_dense for x in (problem.out, problem.c) if x)


def witness(device: Any) -> bool:
    import torch

    one, a = torch.ones((), device=device), torch.ones(2, 2, device=device).to(torch.float8_e4m3fn)
    memory = one.repeat(2, 4)
    torch._scaled_mm(a, a.T, one, one, out_dtype=torch.float32, out=memory[:, :2])
    right, wrong = [[2, 2, 1, 1], [2, 2, 1, 1]], [[2, 2, 2, 2], [1, 1, 1, 1]]
    return shows("the memory of out", memory.tolist(), right, wrong)


BUG = KnownBug(
    title="torch._scaled_mm on CPUs with AMX ignores the strides of out= and of the bias",
    package="torch",
    backends=("cpu",),
    effect=WRONG,
    when="fp8, with an output or a bias that is not contiguous",
    trigger=trigger,
    examples=in_dtypes("e4m3 e5m2", "{} 2x2x2 b=column-major out-dtype=f32 out=pad2"),
    witness=witness,
)
