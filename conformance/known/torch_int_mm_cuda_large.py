from typing import Any

from xconform.conformance.known import Errors, KnownBug, raised
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import ERROR


def trigger(problem: Problem) -> bool:
    shallow = problem.k < 128 and problem.out.size > 2**17
    return problem.dtype is DType.I8 and problem.n % 16 > 0 and shallow


def witness(device: Any) -> Errors:
    import torch

    a, b = (torch.ones(rows, 16, dtype=torch.int8, device=device) for rows in (4096, 4104))
    torch._int_mm(a, b[:4096].T)
    return raised(lambda: torch._int_mm(a, b.T))


BUG = KnownBug(
    title="torch._int_mm on CUDA raises for large outputs with a short K, unless 16 divides N",
    package="torch",
    backends=("cuda",),
    effect=ERROR,
    context="*",
    when="i8 with K < 128, M*N > 131072 and N % 16 != 0",
    ordinary=True,
    trigger=trigger,
    examples=["i8 4096x4104x16 b=column-major"],
    witness=witness,
)
