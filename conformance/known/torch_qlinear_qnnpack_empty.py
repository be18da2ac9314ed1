from typing import Any

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._quantized import is_engine, packed_ones
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import CRASH


def trigger(problem: Quantized) -> bool:
    return problem.n == 0 and problem.m > 0


def witness(device: Any) -> bool:
    import torch

    packed = packed_ones("qnnpack", 0, 2, None)
    return crashes(lambda: torch.ops.quantized.linear_dynamic(torch.ones(2, 2), packed))


BUG = KnownBug(
    title="quantized.linear with the engine qnnpack on several threads divides by an N of 0",
    package="torch",
    backends=("cpu",),
    kernel=is_engine("qnnpack"),
    operations=("quantized",),
    effect=CRASH,
    context="*",
    when="w8a8 with N = 0 and M of 1 or more",
    trigger=trigger,
    examples=["quantized w8a8 2x0x2 activations=f32 group=0"],
    witness=witness,
)
