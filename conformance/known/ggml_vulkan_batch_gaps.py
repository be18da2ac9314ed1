from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.conformance.known._ggml import is_vulkans, product
from xconform.reports.model.effects import WRONG


def trigger(problem: Any) -> bool:
    if "b" not in problem.layouts:
        return False
    factors = (problem.layouts["a"], problem.layouts["b"].transposed())
    return any(x.strides[-2] == x.shape[-1] and not x.is_dense for x in factors)


def witness(device: Any) -> bool:
    every_other = np.arange(1, 5, dtype=np.float32).reshape(4, 1, 1)[::2]
    result = product(device, every_other, b=np.ones((2, 1, 1), np.float32))
    return shows("the two products", result.ravel().tolist(), right=[1, 3], wrong=[1, 2])


BUG = KnownBug(
    title="ggml's Vulkan back end ignores the stride between the matrices of a batch",
    package="ggml",
    backends=("ggml",),
    kernel=is_vulkans,
    operations=("dense", "routed"),
    effect=WRONG,
    when="an A or B whose matrices or experts are dense, with gaps between them",
    trigger=trigger,
    examples=[
        "f32 2x2x8 b=column-major batch=2 a.stack=aligned-gaps",
        *in_dtypes(
            "f16 bf16", "{} 2x2x8 b=column-major batch=2 a.stack=aligned-gaps out-dtype=f32"
        ),
    ],
    witness=witness,
    witness_device="ggml:1",
)
