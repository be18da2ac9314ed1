from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._ggml import is_vulkans, product
from xconform.kernels import DType
from xconform.reports.model.effects import CRASH


def trigger(problem: Any) -> bool:
    a = problem.operands["a"]
    return problem.m > 8 and a.dtype is DType.F32 and not a.layout.is_dense


def witness(device: Any) -> bool:
    weights, ends = np.ones((1, 1, 1), np.float32), np.array([9])
    return crashes(
        lambda: product(device, np.ones((9, 2), np.float32)[:, :1], b=weights, offsets=ends)
    )


BUG = KnownBug(
    title="ggml's Vulkan back end aborts on mul_mat_id with padded rows, which it accepts",
    package="ggml",
    backends=("ggml",),
    kernel=is_vulkans,
    operations=("grouped", "routed"),
    effect=CRASH,
    when="M over 8, and an A in f32 with gaps",
    trigger=trigger,
    examples=["grouped f32 9x2x8 a=pad8 b=column-major"],
    witness=witness,
    witness_device="ggml:1",
)
