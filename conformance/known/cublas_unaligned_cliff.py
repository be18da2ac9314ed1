from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes
from xconform.conformance.known._timing import is_slower
from xconform.kernels import Problem
from xconform.reports.model.effects import SLOW


def trigger(problem: Problem) -> bool:
    layouts = (problem.a, problem.b, problem.out)
    unaligned = any(x.offset % 8 or max(x.strides[-2:]) % 8 for x in layouts)
    return problem.dtype.itemsize == 2 and 1 not in problem.size and unaligned


def witness(device: Any) -> bool:
    import torch

    odd, even = (torch.ones(x, x, dtype=torch.bfloat16, device=device) for x in (4095, 4096))
    return is_slower("4095^3 in bf16, against 4096^3", lambda: odd @ odd, lambda: even @ even, 1.5)


BUG = KnownBug(
    title="cuBLAS is several times slower on 16-bit rows that are not aligned to 16 bytes",
    package="cuda",
    backends=("cuda",),
    effect=SLOW,
    context="*",
    when="f16 or bf16, with rows or columns that start off a multiple of 16 bytes",
    ordinary=True,
    trigger=trigger,
    examples=in_dtypes("f16 bf16", "{} 4096x4095x4096"),
    witness=witness,
)
