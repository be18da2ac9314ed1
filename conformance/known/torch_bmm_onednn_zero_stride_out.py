from functools import partial
from typing import Any

from xconform.conformance.known import KnownBug, crashes, in_dtypes
from xconform.kernels import Problem
from xconform.reports.model.effects import CRASH


def trigger(problem: Problem) -> bool:
    return problem.dtype.itemsize == 2 and bool(problem.batch) and 0 in problem.out.strides


def witness(device: Any) -> bool:
    import torch

    ones = partial(torch.ones, dtype=torch.bfloat16, device=device)
    out = ones(3, 1, 2).as_strided((3, 1, 2), (2, 0, 1))
    return crashes(lambda: torch.bmm(ones(3, 1, 1024), ones(3, 1024, 2), out=out))


BUG = KnownBug(
    title="torch.bmm through oneDNN dies when a size-1 dimension of out has stride 0",
    package="torch",
    backends=("cpu",),
    effect=CRASH,
    when="f16 or bf16, a batch, and an output with a stride of 0",
    trigger=trigger,
    examples=in_dtypes("f16 bf16", "{} 1x2x1024 batch=3 out.unit=0"),
    witness=witness,
)
