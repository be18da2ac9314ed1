from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, in_dtypes
from xconform.conformance.known._mlx import is_cpu
from xconform.conformance.known._timing import is_slower
from xconform.kernels import DType
from xconform.reports.model.effects import SLOW


def witness(device: Any) -> bool:
    import mlx.core as mx

    def squared(x: Any) -> Any:
        return lambda: np.asarray(mx.matmul(x, x, stream=mx.cpu))

    x = mx.array(np.ones((256, 256), np.float32))
    return is_slower("transposed factors, against plain ones", squared(x.T), squared(x), 1.5)


def trigger(problem: Any) -> bool:
    by_column = problem.b.strides[-2] < problem.b.strides[-1]
    return problem.dtype in (DType.F32, DType.F64) and by_column


BUG = KnownBug(
    title="MLX's wheel for Linux takes about two to three times as long when B is column-major",
    package="mlx",
    backends=("mlx",),
    kernel=is_cpu,
    effect=SLOW,
    context="in performance.cliff.transposed",
    when="f32 or f64 with a column-major B",
    ordinary=True,
    trigger=trigger,
    examples=in_dtypes("f64 f32", "{} 128x128x128 allocate=yes a=column-major b=column-major"),
    witness=witness,
)
