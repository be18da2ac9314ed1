from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._ggml import is_vulkans, product
from xconform.reports.model.effects import CRASH

_GROUPS, _SMALLEST_TILE, _LARGEST_TILE = 65535, 32, 256


def witness(device: Any) -> bool:
    rows = np.ones((_GROUPS * _LARGEST_TILE + 1, 1), np.float32)
    return crashes(lambda: product(device, rows, b=np.ones((1, 1), np.float32)))


BUG = KnownBug(
    title="ggml's Vulkan back end aborts where M or N needs more workgroups than the device allows",
    package="ggml",
    backends=("ggml",),
    kernel=is_vulkans,
    effect=CRASH,
    when="M or N past 65,535 tiles",
    trigger=lambda problem: max(problem.m, problem.n) > _GROUPS * _SMALLEST_TILE,
    examples=["f32 16776961x1x1 b=column-major"],
    witness=witness,
    witness_device="ggml:1",
)
