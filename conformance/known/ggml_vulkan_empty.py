from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, crashes, in_dtypes
from xconform.conformance.known._ggml import is_vulkans, product
from xconform.reports.model.effects import CRASH


def witness(device: Any) -> bool:
    # Views, since a new empty array has strides of 0, which ggml takes for a transpose.
    a, weights = (np.ones((1, 1), np.float32)[:, :0] for _ in range(2))
    return crashes(lambda: product(device, a, b=weights.T))


BUG = KnownBug(
    title="ggml's Vulkan back end divides by zero when K = 0",
    package="ggml",
    backends=("ggml",),
    kernel=is_vulkans,
    operations=("dense", "grouped", "routed"),
    effect=CRASH,
    when="K = 0",
    trigger=lambda problem: not problem.k and problem.out.size,
    examples=[
        "f32 2x2x0 b=column-major",
        *in_dtypes("f16 bf16", "{} 2x2x0 b=column-major out-dtype=f32"),
    ],
    witness=witness,
    witness_device="ggml:1",
)
