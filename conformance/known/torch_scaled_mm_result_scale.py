from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, shows
from xconform.kernels import Problem
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Values
from xconform.reports.model.effects import WRONG


def unscaled(problem: Problem, values: Values) -> Array:
    return problem.reference({**values, "scale_out": np.ones(())})


def trigger(problem: Problem) -> bool:
    return problem.scale_out is not None


def witness(device: Any) -> bool:
    import torch

    e4m3, one = torch.float8_e4m3fn, torch.ones((), device=device)
    a = torch.ones(16, 16, device=device).to(e4m3)
    result = torch._scaled_mm(a, a.T, one, one, scale_result=2 * one, out_dtype=e4m3)
    return shows("16 with a result scale of 2", float(result[0, 0].float()), "32 or 8", wrong=16)


BUG = KnownBug(
    title="torch._scaled_mm ignores scale_result",
    package="torch",
    backends=("cuda",),
    effect=WRONG,
    when="an fp8 output with a result scale",
    link="https://github.com/pytorch/pytorch/issues/190449",
    context="*",
    gives=unscaled,
    trigger=trigger,
    examples=["e4m3 16x16x16 b=column-major out-dtype=e4m3 result-scale=yes values=result-scale"],
    witness=witness,
)
