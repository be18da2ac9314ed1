from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.kernels import DType, Problem
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Values
from xconform.reports.model.effects import WRONG


def gives(problem: Problem, values: Values) -> Array:
    """One operand is made unsigned, and two neighbouring products are added in 16 bits.

    Which are paired depends on how K is cut up, so only the elements with no such pair are known.
    """
    a, b = values["a"], values["b"]
    spoiled = np.zeros((len(a), b.shape[1]), bool)
    for k in range(problem.k - 1):
        x, y = a[:, k : k + 2], b[k : k + 2]
        spoiled |= np.maximum(abs((x + 128) @ y), abs(x @ (y + 128))) >= 2**15
        if spoiled.all():
            break
    return np.where(spoiled, np.nan, a @ b)


def witness(device: Any) -> bool:
    import torch

    a = torch.full((2, 2), 127, dtype=torch.int8, device=device)
    return shows("127 * 127 + 127 * 127", distinct(torch._int_mm(a, a)), right=[32258], wrong=[255])


BUG = KnownBug(
    title="torch._int_mm saturates pairs of products where ONEDNN_MAX_CPU_ISA turns VNNI off",
    package="torch",
    backends=("cpu",),
    effect=WRONG,
    context="the whole int8 range",
    when="i8 with K of 2 or more",
    ordinary=True,
    trigger=lambda problem: problem.dtype is DType.I8 and problem.k > 1,
    gives=gives,
    examples=["i8 8x8x2 values=int8-range"],
    witness=witness,
)
