from typing import Any

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._quantized import is_engine, packed_ones
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import CRASH


def trigger(problem: Quantized) -> bool:
    return problem.k == 0 and "scale_a" in problem.operands


def witness(device: Any) -> bool:
    import torch

    x = torch.quantize_per_tensor(torch.ones(2, 0), 1.0, 0, torch.quint8)
    packed = packed_ones("onednn", 2, 0, None)
    return crashes(lambda: torch.ops.quantized.linear(x, packed, 1.0, 0))


BUG = KnownBug(
    title="quantized.linear with the engine onednn divides by zero when K is 0",
    package="torch",
    backends=("cpu",),
    kernel=is_engine("onednn"),
    operations=("quantized",),
    effect=CRASH,
    context="*",
    when="w8a8 with int8 activations and K = 0",
    trigger=trigger,
    examples=["quantized w8a8 2x2x0 activations=f32 group=0 int8-result=yes"],
    witness=witness,
)
