from typing import Any

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.conformance.known._sparse import first_of_four
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    return problem.dtype is DType.SPARSE24 and problem.c is not None and not problem.c.is_dense


def witness(device: Any) -> bool:
    import torch

    x = torch.zeros(32, 64, dtype=torch.half, device=device)
    bias = torch.tensor([1, 2], dtype=torch.half, device=device).repeat(48)[::2]
    got = torch.nn.functional.linear(x, first_of_four(48, 64, device), bias)
    return shows("a bias of ones, with a 2 between them", distinct(got), right=[1], wrong=[1, 2])


BUG = KnownBug(
    title="A 2:4 sparse weight takes a strided bias for a contiguous one",
    package="torch",
    backends=("cuda",),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="a bias that has a stride",
    trigger=trigger,
    examples=["quantized sparse24 32x48x64 bias=row c=step2"],
    witness=witness,
)
