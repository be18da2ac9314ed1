from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, crashes, in_dtypes, is_vendors
from xconform.conformance.known._ggml import product
from xconform.reports.model.effects import CRASH


def witness(device: Any) -> bool:
    return crashes(
        lambda: product(
            device, np.ones((1, 0), np.float32), q=np.ones((1, 0), np.int8), scales=np.ones((0, 1))
        )
    )


BUG = KnownBug(
    title="ggml_mul_mat aborts on quantized weights with K = 0, which it takes for transposed",
    package="ggml",
    backends=("ggml",),
    kernel=is_vendors,
    operations=("quantized",),
    effect=CRASH,
    when="w4a16 or w8a16 with K = 0",
    trigger=lambda problem: not problem.k,
    examples=in_dtypes("w4a16 w8a16", "quantized {} 2x2x0 activations=f32 group=32"),
    witness=witness,
)
