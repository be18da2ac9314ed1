from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, shows
from xconform.conformance.known._mlx import is_cpu
from xconform.kernels import DType
from xconform.reports.model.effects import IMPRECISE


def witness(device: Any) -> bool:
    import mlx.core as mx

    with mx.stream(mx.cpu):
        one = mx.ones((1, 1), mx.float64)
        got = mx.addmm(one, one, one, alpha=0.1, beta=0).item()
    return shows("0.1 * (1 @ 1) in f64", got, right=0.1, wrong=float(np.float32(0.1)))


def trigger(problem: Any) -> bool:
    rounds = any(float(np.float32(x.real)) != x for x in (problem.alpha, problem.beta))
    return problem.dtype is DType.F64 and rounds


BUG = KnownBug(
    title="MLX's addmm in f64 rounds alpha and beta to f32",
    package="mlx",
    backends=("mlx",),
    kernel=is_cpu,
    effect=IMPRECISE,
    when="f64 with an alpha or beta that f32 does not hold",
    trigger=trigger,
    examples=["f64 2x2x2 allocate=yes bias=full alpha=-0.7 values=normal"],
    witness=witness,
)
