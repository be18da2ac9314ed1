from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, is_interpreted, shows
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    return problem.dtype is DType.BF16 and problem.k > 0


def witness(device: Any) -> bool:
    import torch

    from xconform.conformance.known._interpreted import dot

    ones = torch.ones(32, 32, dtype=torch.bfloat16)
    return shows("the sum of 32 ones", dot(ones, ones), right=32, wrong=32 * 0x3F80**2)


BUG = KnownBug(
    title="Triton's interpreter multiplies the bit patterns of bf16 operands as integers",
    package="triton",
    backends=EVERY_BACKEND,
    effect=WRONG,
    when="bf16",
    kernel=is_interpreted,
    context="*",
    ordinary=True,
    trigger=trigger,
    examples=["bf16 2x2x2"],
    witness=witness,
)
