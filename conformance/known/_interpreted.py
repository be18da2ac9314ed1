"""Triton programs for the witnesses of its interpreter's bugs."""

from typing import Any

import torch
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction


def _dot(a: Any, b: Any, out: Any) -> None:
    square = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    tl.store(out + square, tl.dot(tl.load(a + square), tl.load(b + square)))


def _convert(source: Any, target: Any) -> None:
    tl.store(target, tl.load(source).to(target.dtype.element_ty))


def _count(out: Any, turns: Any) -> None:
    for turn in range(turns):
        tl.store(out + turn, 1.0)


def dot(a: torch.Tensor, b: torch.Tensor) -> float:
    """The first element of a product of 32 x 32 matrices."""
    InterpretedFunction(_dot)[(1,)](a, b, out := torch.empty(32, 32))
    return float(out[0, 0])


def converted(number: float, source: torch.dtype, target: torch.dtype) -> float:
    out = torch.empty(1, dtype=target)
    InterpretedFunction(_convert)[(1,)](torch.tensor([number]).to(source), out)
    return float(out.float())


def count(turns: int) -> None:
    InterpretedFunction(_count)[(1,)](torch.zeros(turns), turns)
