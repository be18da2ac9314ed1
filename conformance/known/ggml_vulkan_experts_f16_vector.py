from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._ggml import first_expert, has_few_rows, product
from xconform.kernels import DType
from xconform.reports.model.effects import CRASH


def witness(device: Any) -> bool:
    a, weights = np.ones((1, 8), np.float16), np.ones((1, 1, 8), np.float16)
    return crashes(lambda: product(device, a, weights.swapaxes(1, 2), ids=first_expert(1)))


BUG = KnownBug(
    title="ggml's Vulkan back end aborts on mul_mat_id with a few rows of f16, which it accepts",
    package="ggml",
    backends=("ggml",),
    kernel=lambda kernel: kernel.name == "vulkan",
    operations=("routed",),
    effect=CRASH,
    when="f16 activations with M up to 8",
    ordinary=True,
    trigger=lambda problem: problem.dtype is DType.F16 and has_few_rows(problem),
    examples=["routed f16 1x2x8 b=column-major out-dtype=f32"],
    witness=witness,
    witness_device="ggml:1",
)
