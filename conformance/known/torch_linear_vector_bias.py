from typing import Any

from xconform.conformance.known import EVERY_BACKEND, Errors, KnownBug, in_dtypes, raised
from xconform.kernels import Problem
from xconform.reports.model.effects import ERROR


def trigger(problem: Problem) -> bool:
    return "b" in problem.vectors and problem.c is not None


def witness(device: Any) -> Errors:
    import torch

    x, weight, bias = (torch.ones(size, device=device) for size in ((3, 5), (5,), ()))
    return raised(lambda: torch.nn.functional.linear(x, weight, bias))


BUG = KnownBug(
    title="torch's linear raises on a 1-D weight with a 0-D bias, which its documentation allows",
    link="https://github.com/pytorch/pytorch/issues/188891",
    package="torch",
    backends=EVERY_BACKEND,
    effect=ERROR,
    context="*",
    when="linear with a 1-D weight and a bias",
    trigger=trigger,
    examples=in_dtypes("f64 f32 tf32 f16 bf16", "{} 3x1x5 bias=scalar call=linear-of-vectors"),
    witness=witness,
)
