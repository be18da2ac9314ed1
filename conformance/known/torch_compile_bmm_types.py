from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    return problem.form == "bmm"


def witness(device: Any) -> bool:
    import torch

    a, b = (torch.ones(3, *sides, device=device) for sides in ((32, 64), (64, 48)))
    try:
        torch.compile(lambda a, b: torch.bmm(a, b))(a.bfloat16(), b)
        got = "a result"
    except RuntimeError:
        got = "an error"
    return shows("bf16 times f32", got, right="an error")


BUG = KnownBug(
    title="torch.compile on CUDA takes operands of two types in bmm, which eager mode refuses",
    package="torch",
    backends=("cuda",),
    kernel=lambda kernel: kernel.name == "inductor",
    effect=WRONG,
    context="operands that do not match",
    when="a batch, with a B that is wider than A",
    shows=["accepts B of another type"],
    trigger=trigger,
    witness=witness,
)
