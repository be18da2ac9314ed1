from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, shows
from xconform.kernels import DType
from xconform.kernels.operations import Fused
from xconform.reports.model.effects import WRONG


def trigger(problem: Fused) -> bool:
    return problem.dtype is DType.I8 and bool(problem.batch) and 1 in (problem.m, problem.n)


def witness(device: Any) -> bool:
    import torch

    a, b = (torch.ones(1, rows, 2, dtype=torch.int8, device=device) for rows in (1, 2))
    got = torch.compile(lambda: torch.matmul(a, b))().dtype
    return shows("the type of the result", got, right=torch.int8, wrong=torch.int64)


BUG = KnownBug(
    title="torch.compile gives int64 for a small int8 matmul, where eager mode gives int8",
    link="https://github.com/pytorch/pytorch/issues/191308",
    package="torch",
    backends=EVERY_BACKEND,
    operations=("fused",),
    effect=WRONG,
    context="*",
    when="a compiled i8 batch of single rows",
    shows=["wrong shape or type"],
    kernel=lambda kernel: kernel.name == "inductor",
    ordinary=True,
    trigger=trigger,
    examples=["fused i8 1x2x2 activation=none batch=1 call=matmul"],
    witness=witness,
)
