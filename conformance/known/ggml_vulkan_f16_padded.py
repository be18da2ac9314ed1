from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._ggml import product
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import CRASH


def trigger(problem: Problem) -> bool:
    return problem.dtype is DType.F16 and problem.m == 1 and not problem.b.transposed().is_dense


def witness(device: Any) -> bool:
    return crashes(
        lambda: product(
            device, np.ones((1, 8), np.float16), b=np.ones((2, 16), np.float16)[:, :8].T
        )
    )


BUG = KnownBug(
    title="ggml's Vulkan back end aborts on one f16 row times padded weights, which it accepts",
    package="ggml",
    backends=("ggml",),
    kernel=lambda kernel: kernel.name == "vulkan",
    effect=CRASH,
    when="f16 activations with M = 1, and a B with gaps",
    trigger=trigger,
    examples=["f16 1x2x8 b=column-major+pad8 out-dtype=f32"],
    witness=witness,
    witness_device="ggml:1",
)
