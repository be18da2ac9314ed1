from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug
from xconform.conformance.known._ggml import lacks_avx, product
from xconform.conformance.known._timing import is_slower
from xconform.kernels import DType
from xconform.reports.model.effects import SLOW


def witness(device: Any) -> bool:
    a = np.ones((512, 512), np.float32)
    return lacks_avx() and is_slower(
        "ggml, against NumPy", lambda: product(device, a, b=a.T), lambda: a @ a, 2
    )


BUG = KnownBug(
    title="a build of ggml without AVX, such as conda-forge's, is several times slower than NumPy",
    package="ggml",
    backends=("ggml",),
    kernel=lambda kernel: kernel.name == "cpu",
    effect=SLOW,
    context="in performance.throughput",
    when="f32",
    ordinary=True,
    trigger=lambda problem: problem.dtype is DType.F32,
    examples=["f32 64x256x64 b=column-major"],
    witness=witness,
)
