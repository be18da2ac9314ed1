from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.kernels import DType, Problem
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Values
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    """Such strides lead to oneDNN's reference kernel, and such a K lets a sum pass 2^24."""
    stepped = any(1 not in x.strides[-2:] for x in (problem.a, problem.b))
    return problem.dtype is DType.I8 and stepped and problem.k > 1024


def gives(problem: Problem, values: Values) -> Array:
    return problem.reference(values).astype(np.float32).astype(np.float64)


def witness(device: Any) -> bool:
    import torch

    a = torch.full((2, 1101), 127, dtype=torch.int8, device=device)
    b = torch.full((1101, 4), 127, dtype=torch.int8, device=device)[:, ::2]
    what = "the sums of 1101 times 127 * 127, with every other column of B"
    return shows(what, distinct(torch._int_mm(a, b)), right=[17758029], wrong=[17758028])


BUG = KnownBug(
    title="torch._int_mm on CPUs with VNNI rounds its sums to f32 if an operand has no stride of 1",
    package="torch",
    backends=("cpu",),
    effect=WRONG,
    context="the whole int8 range",
    when="i8 with K over 1,024, and an A or B with no stride of 1, such as every other column",
    trigger=trigger,
    gives=gives,
    examples=["i8 8x8x2048 b=step2 values=int8-range"],
    witness=witness,
)
