from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, crashes, in_dtypes, is_vendors
from xconform.conformance.known._ggml import product
from xconform.reports.model.effects import CRASH


def witness(device: Any) -> bool:
    return crashes(
        lambda: product(device, np.ones((0, 1, 1), np.float32), b=np.ones((0, 1, 1), np.float32))
    )


BUG = KnownBug(
    title="ggml_mul_mat divides by zero on an empty batch",
    package="ggml",
    backends=("ggml",),
    kernel=is_vendors,
    effect=CRASH,
    when="a batch of no matrices in B",
    trigger=lambda problem: 0 in problem.b.shape[:-2],
    examples=[
        "f32 2x2x2 b=column-major batch=0",
        *in_dtypes("f16 bf16", "{} 2x2x2 b=column-major batch=0 out-dtype=f32"),
    ],
    witness=witness,
)
