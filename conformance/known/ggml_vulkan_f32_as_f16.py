from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.conformance.known._ggml import has_few_rows, is_vulkans, product
from xconform.kernels import DType
from xconform.reports.model.effects import IMPRECISE


def witness(device: Any) -> bool:
    a, identity = np.full((16, 16), 2049, np.float32), np.eye(16, dtype=np.float32)
    return shows("2049 * 1", distinct(product(device, a, b=identity.T)), right=[2049], wrong=[2048])


BUG = KnownBug(
    title="ggml's Vulkan back end rounds f32 inputs to f16, even with GGML_PREC_F32",
    link="https://github.com/ggml-org/llama.cpp/issues/23953",
    package="ggml",
    backends=("ggml",),
    kernel=is_vulkans,
    operations=("dense", "quantized", "grouped", "routed"),
    effect=IMPRECISE,
    when="f32 inputs with M over 8, or over 1 in a batch",
    ordinary=True,
    trigger=lambda problem: problem.dtype_of("a") is DType.F32 and not has_few_rows(problem),
    examples=["f32 16x16x16 b=column-major values=input-bits"],
    witness=witness,
    witness_device="ggml:1",
)
