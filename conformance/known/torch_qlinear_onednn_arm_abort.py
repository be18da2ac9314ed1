from typing import Any

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._quantized import is_engine, packed_ones
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import CRASH


def trigger(problem: Quantized) -> bool:
    return problem.k == 0 and problem.m == 1 and "scale_a" not in problem.operands


def witness(device: Any) -> bool:
    import torch

    packed = packed_ones("onednn", 1, 0, None)
    return crashes(lambda: torch.ops.quantized.linear_dynamic(torch.ones(1, 0), packed))


BUG = KnownBug(
    title="quantized.linear_dynamic with the engine onednn on Arm aborts on one empty row",
    package="torch",
    backends=("cpu",),
    kernel=is_engine("onednn"),
    operations=("quantized",),
    effect=CRASH,
    context="*",
    when="w8a8 with f32 activations, M = 1 and K = 0",
    trigger=trigger,
    examples=["quantized w8a8 1x1x0 activations=f32 group=0"],
    witness=witness,
)
