from typing import Any

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._ggml import bf16_ones, first_expert, product
from xconform.kernels import DType
from xconform.reports.model.effects import CRASH


def witness(device: Any) -> bool:
    a, weights = bf16_ones(2, 16)[:, :8], bf16_ones(1, 1, 8)
    return crashes(lambda: product(device, a, weights.swapaxes(1, 2), ids=first_expert(2)))


BUG = KnownBug(
    title="ggml's Vulkan back end aborts on mul_mat_id with padded rows of bf16, which it accepts",
    package="ggml",
    backends=("ggml",),
    kernel=lambda kernel: kernel.name == "vulkan",
    operations=("routed",),
    effect=CRASH,
    when="an A in bf16 with gaps",
    trigger=lambda problem: problem.dtype is DType.BF16 and not problem.layouts["a"].is_dense,
    examples=["routed bf16 2x2x8 a=pad8 b=column-major out-dtype=f32"],
    witness=witness,
    witness_device="ggml:1",
)
