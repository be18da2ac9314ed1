from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    return problem.form == "addmm" and problem.m == 1 and max(problem.n, problem.k) <= 16


def witness(device: Any) -> bool:
    import torch

    c, a, b = (torch.ones(shape, device=device) for shape in ((6,), (1, 4), (4, 6)))
    try:
        torch.compile(lambda c, a, b: torch.addmm(c, a, b))(c, a, b.half())
        got = "a result"
    except RuntimeError:
        got = "an error"
    return shows("f32 times f16", got, right="an error")


BUG = KnownBug(
    title="torch.compile takes operands of two types in a small addmm, which eager mode refuses",
    package="torch",
    backends=("cpu",),
    kernel=lambda kernel: kernel.name == "inductor",
    effect=WRONG,
    context="operands that do not match",
    when="one row, with N and K of at most 16",
    shows=["accepts B of another type", "accepts C of another type"],
    trigger=trigger,
    witness=witness,
)
