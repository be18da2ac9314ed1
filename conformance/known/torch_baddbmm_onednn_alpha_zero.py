from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, distinct, in_dtypes, shows
from xconform.kernels import Problem
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Values
from xconform.reports.model.effects import WRONG


def unscaled(problem: Problem, values: Values) -> Array:
    """C as it was. With beta = 0, whatever the output held."""
    return values.get("c", np.array(np.nan))


def trigger(problem: Problem) -> bool:
    scales_c_alone = problem.form == "baddbmm" and problem.alpha == 0 and problem.beta != 1
    return problem.dtype.itemsize == 2 and scales_c_alone


def witness(device: Any) -> bool:
    import torch

    halves = (torch.ones(2, 64, 64, dtype=x, device=device) for x in (torch.bfloat16, torch.half))
    results = (torch.baddbmm(a, a, a, alpha=0, beta=2) for a in halves)
    return any(shows(f"0 * A @ B + 2 * 1 in {x.dtype}", distinct(x), [2], [1]) for x in results)


BUG = KnownBug(
    title="torch.baddbmm through oneDNN ignores beta when alpha is 0",
    package="torch",
    backends=("cpu",),
    effect=WRONG,
    when="f16 or bf16, a batch, alpha = 0 and beta other than 1",
    gives=unscaled,
    trigger=trigger,
    examples=in_dtypes("f16 bf16", "{} 64x64x64 batch=2 bias=full alpha=0 beta=2"),
    witness=witness,
)
