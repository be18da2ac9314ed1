from typing import Any

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._ggml import bf16_ones, has_few_rows, product
from xconform.kernels import DType
from xconform.reports.model.effects import CRASH


def witness(device: Any) -> bool:
    ones = bf16_ones(1, 32)
    return crashes(lambda: product(device, ones, b=ones.copy().T))


BUG = KnownBug(
    title="ggml's Vulkan back end aborts on a few rows of bf16, which its supports_op accepts",
    package="ggml",
    backends=("ggml",),
    kernel=lambda kernel: kernel.name == "vulkan",
    effect=CRASH,
    when="bf16 activations with M = 1, or M up to 8 and no batch",
    ordinary=True,
    trigger=lambda problem: problem.dtype is DType.BF16 and has_few_rows(problem),
    examples=["bf16 1x2x32 b=column-major out-dtype=f32"],
    witness=witness,
    witness_device="ggml:1",
)
