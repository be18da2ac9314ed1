from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._ggml import is_vulkans, product
from xconform.reports.model.effects import CRASH


def witness(device: Any) -> bool:
    return crashes(
        lambda: product(device, np.ones((1, 0), np.float32), b=np.ones((1, 0), np.float32).T)
    )


BUG = KnownBug(
    title="ggml's Vulkan back end divides by zero when K = 0",
    package="ggml",
    backends=("ggml",),
    kernel=is_vulkans,
    operations=("dense", "grouped"),
    effect=CRASH,
    when="K = 0",
    trigger=lambda problem: not problem.k and problem.out.size,
    witness=witness,
    witness_device="ggml:1",
)
