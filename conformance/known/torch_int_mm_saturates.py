from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug
from xconform.kernels import DType, Problem
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Values
from xconform.reports.model.effects import WRONG


def _saturated(a: Array, b: Array) -> Array:
    pairs = ((a[:, k : k + 2] + 128) @ b[k : k + 2] for k in range(0, len(b), 2))
    return np.asarray(sum(np.clip(x, -(2**15), 2**15 - 1) for x in pairs) - 128 * b.sum(0))


def gives(_: Problem, values: Values) -> list[Array]:
    """One operand is made unsigned, and each pair of products is added in 16 bits."""
    return [_saturated(values["a"], values["b"]), _saturated(values["b"].T, values["a"].T).T]


def witness(device: Any) -> bool:
    import torch

    a = torch.full((2, 2), 127, dtype=torch.int8, device=device)
    return bool(torch._int_mm(a, a).eq(255).all())


BUG = KnownBug(
    title="torch._int_mm saturates pairs of products where ONEDNN_MAX_CPU_ISA turns VNNI off",
    package="torch",
    effect=WRONG,
    context="the whole int8 range",
    when="i8 with K of 2 or more",
    ordinary=True,
    trigger=lambda problem: problem.dtype is DType.I8 and problem.k > 1,
    gives=gives,
    witness=witness,
)
