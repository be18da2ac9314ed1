from typing import Any

from xconform.conformance.known import Errors, KnownBug, raised
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import ERROR


def trigger(problem: Problem) -> bool:
    return problem.dtype is DType.I8 and (problem.a.strides[1], problem.b.strides[0]) != (1, 1)


def witness(device: Any) -> Errors:
    import torch

    a, b = (torch.ones(size, dtype=torch.int8, device=device) for size in ((24, 8), (8, 48)))
    torch._int_mm(a, b.T.contiguous().T)
    return raised(lambda: torch._int_mm(a, b))


BUG = KnownBug(
    title="torch._int_mm on CUDA raises for many sizes unless A is row- and B column-major",
    package="torch",
    backends=("cuda",),
    effect=ERROR,
    when="i8, unless A is row-major and B column-major",
    link="https://github.com/pytorch/pytorch/issues/169956",
    context="*",
    ordinary=True,
    trigger=trigger,
    examples=["i8 24x48x8"],
    witness=witness,
)
