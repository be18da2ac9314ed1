from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    return problem.dtype.itemsize >= 4 and 1 in (problem.m, problem.n)


def witness(device: Any) -> bool:
    import torch

    b = torch.full((3, 16), torch.nan, device=device)
    got = (torch.zeros(1, 3, device=device) @ b).tolist()
    return shows("0 * NaN", got, right=[[torch.nan] * 16], wrong=[[0] * 16])


BUG = KnownBug(
    title="torch's Arm build with NVPL loses 0 * NaN in a product with a vector",
    package="torch",
    backends=("cpu",),
    effect=WRONG,
    when="f32 or f64, with M or N = 1",
    context="NaN or Inf inputs",
    trigger=trigger,
    examples=in_dtypes("f64 f32", "{} 1x16x3 values=nan-and-inf"),
    witness=witness,
)
