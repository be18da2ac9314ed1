from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, distinct, in_dtypes, shows
from xconform.conformance.known._ggml import first_expert, has_few_rows, is_vulkans, product
from xconform.devices.runtimes.alone.ggml_blocks import pack
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    """A sum past the range of f16 is clamped, or else is infinite."""
    weights = pack("Q8_0", 0, np.full((1, 1, 32), 64, np.int8), scales=np.ones((1, 1, 1)))
    a = np.full((9, 32), 127, np.float32)
    got = distinct(product(device, a, weights, "Q8_0", ids=first_expert(9)))
    return shows("32 times 127 * 64, into f32", got, right=[260096]) and got in ([65504], [np.inf])


BUG = KnownBug(
    title="ggml's Vulkan back end sums quantized experts in f16, which ends at 65504",
    package="ggml",
    backends=("ggml",),
    kernel=is_vulkans,
    operations=("routed",),
    effect=WRONG,
    when="quantized weights with M over 8",
    ordinary=True,
    trigger=lambda problem: "q" in problem.operands and not has_few_rows(problem),
    examples=in_dtypes(
        "w4a16 w5a16 w8a16 q2_k q3_k q4_k q5_k q6_k", "routed {} 16x16x1024 activations=f32"
    ),
    witness=witness,
    witness_device="ggml:1",
)
