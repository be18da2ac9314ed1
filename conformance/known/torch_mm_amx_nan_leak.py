from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, shows
from xconform.kernels import DType, Problem
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Values
from xconform.reports.model.effects import ANYWHERE, WRONG


def trigger(problem: Problem) -> bool:
    tail = problem.k % (32 if problem.k > 32 else 2)
    large = max(problem.m * problem.batches, problem.n) > 16
    return problem.dtype is DType.BF16 and tail > 0 and large


def gives(problem: Problem, values: Values) -> Array:
    """A line is spoiled by what follows it in memory: the next line, or the NaN in a gap."""
    foretold = problem.reference(values)
    # For an output that is not row-major, torch multiplies B' by A'.
    plain = problem.out.is_dense and problem.m > 1 < problem.n
    for name in "a" if plain else "ab":
        layout = problem.layouts[name]
        finite = np.isfinite(values[name]).all(-1 if name == "a" else -2, keepdims=True)
        gapless = layout.size == layout.span
        foretold = np.where(np.roll(finite, -1) & gapless, foretold, np.nan)
    return foretold


def witness(device: Any) -> bool:
    import torch

    a, b = (torch.ones(size, dtype=torch.bfloat16, device=device) for size in ((64, 80), (80, 256)))
    a[38, 0] = torch.nan
    got = (a @ b).isnan().any(dim=1).nonzero().flatten().tolist()
    return shows("the rows that have a NaN", got, right=[38], wrong=[37, 38])


BUG = KnownBug(
    title="torch's bf16 product on CPUs with AMX takes NaN from past the end of a row",
    package="torch",
    backends=("cpu",),
    effect=WRONG,
    when="bf16 with a K tail, and NaN or Inf in the next row of A or in the gap before it",
    context="*",
    shows=["NaN", *ANYWHERE],
    trigger=trigger,
    gives=gives,
    examples=["bf16 64x256x80 a=pad8"],
    witness=witness,
)
