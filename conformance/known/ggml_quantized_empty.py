from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, crashes, in_dtypes, is_vendors
from xconform.conformance.known._ggml import product
from xconform.reports.model.effects import CRASH


def witness(device: Any) -> bool:
    a, no_blocks = np.ones((1, 0), np.float32), np.ones((1, 0), np.uint8)
    return crashes(lambda: product(device, a, no_blocks, "Q8_0"))


BUG = KnownBug(
    title="ggml aborts on quantized weights with K = 0, which it takes for transposed",
    package="ggml",
    backends=("ggml",),
    kernel=is_vendors,
    operations=("quantized", "routed"),
    effect=CRASH,
    when="quantized weights with K = 0",
    trigger=lambda problem: "q" in problem.operands and not problem.k,
    examples=[
        *in_dtypes("w4a16 w5a16 w8a16", "quantized {} 2x2x0 activations=f32 group=32"),
        *in_dtypes("q2_k q3_k q4_k q5_k q6_k", "quantized {} 2x2x0 activations=f32"),
    ],
    witness=witness,
)
