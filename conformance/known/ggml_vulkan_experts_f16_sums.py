from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.conformance.known._ggml import first_expert, has_few_rows, is_vulkans, product
from xconform.kernels import DType
from xconform.reports.model.effects import IMPRECISE


def witness(device: Any) -> bool:
    a, weights = np.zeros((9, 8), np.float16), np.ones((1, 1, 8), np.float16)
    a[:, :2] = 2048, 1
    result = product(device, a, weights.swapaxes(1, 2), ids=first_expert(9))
    return shows("2048 + 1, into f32", distinct(result), right=[2049], wrong=[2048])


BUG = KnownBug(
    title="ggml's Vulkan back end sums f16 experts in f16, and mul_mat_id takes no GGML_PREC_F32",
    package="ggml",
    backends=("ggml",),
    kernel=is_vulkans,
    operations=("routed",),
    effect=IMPRECISE,
    when="f16 weights with M over 8",
    ordinary=True,
    trigger=lambda problem: problem.dtype is DType.F16 and not has_few_rows(problem),
    examples=["routed f16 16x16x64 b=column-major out-dtype=f32 values=accumulator"],
    witness=witness,
    witness_device="ggml:1",
)
