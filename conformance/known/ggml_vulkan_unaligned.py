from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, crashes, in_dtypes
from xconform.conformance.known._ggml import has_few_rows, is_vulkans, product
from xconform.reports.model.effects import CRASH


def trigger(problem: Any) -> bool:
    """No device asks for more than 256 bytes."""
    operands = (x for name, x in problem.operands.items() if name in ("a", "b", "ids"))
    return has_few_rows(problem) and any(x.layout.offset * x.dtype.itemsize % 256 for x in operands)


def witness(device: Any) -> bool:
    return crashes(
        lambda: product(device, np.ones((1, 2), np.float32)[:, 1:], b=np.ones((1, 1), np.float32))
    )


BUG = KnownBug(
    title="ggml's Vulkan back end aborts on an unaligned view, which its supports_op accepts",
    package="ggml",
    backends=("ggml",),
    kernel=is_vulkans,
    operations=("dense", "quantized", "grouped", "routed"),
    effect=CRASH,
    when="a few rows, and an A, B or ids that start off the alignment of the device's buffers",
    trigger=trigger,
    examples=[
        "f32 1x2x8 b=column-major a.offset=1",
        *in_dtypes("f16 bf16", "{} 1x2x8 b=column-major a.offset=1 out-dtype=f32"),
    ],
    witness=witness,
    witness_device="ggml:1",
)
