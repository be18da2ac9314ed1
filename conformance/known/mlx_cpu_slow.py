from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, in_dtypes
from xconform.conformance.known._mlx import is_cpu
from xconform.conformance.known._timing import is_slower
from xconform.kernels import DType
from xconform.reports.model.effects import SLOW


def witness(device: Any) -> bool:
    import mlx.core as mx

    a = np.ones((256, 256), np.float32)
    x = mx.array(a)
    return is_slower(
        "MLX, against NumPy", lambda: np.asarray(mx.matmul(x, x, stream=mx.cpu)), lambda: a @ a, 3
    )


BUG = KnownBug(
    title="MLX's wheel for Linux has an untuned BLAS, and is many times slower than NumPy",
    package="mlx",
    backends=("mlx",),
    kernel=is_cpu,
    effect=SLOW,
    context="in performance.throughput",
    when="f32 or f64",
    ordinary=True,
    trigger=lambda problem: problem.dtype in (DType.F32, DType.F64),
    examples=in_dtypes("f64 f32", "{} 128x128x128 allocate=yes"),
    witness=witness,
)
