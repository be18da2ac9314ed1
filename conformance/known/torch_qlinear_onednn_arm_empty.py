from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.conformance.known._quantized import is_engine, no_terms_on_arm, packed_ones
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    return problem.k == 0 and problem.m > 0 and "scale_a" in problem.operands


def witness(device: Any) -> bool:
    import torch

    k = no_terms_on_arm()
    x = torch.quantize_per_tensor(torch.ones(2, k), 1.0, 0, torch.quint8)
    got = torch.ops.quantized.linear(x, packed_ones("onednn", 2, k, None), 1.0, 0)
    return shows("the shape of the result", list(got.shape), right=[2, 2], wrong=[0, 2])


BUG = KnownBug(
    title="quantized.linear with the engine onednn on Arm gives no rows when K is 0",
    package="torch",
    backends=("cpu",),
    kernel=is_engine("onednn"),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="w8a8 with int8 activations, K = 0 and M of 1 or more",
    trigger=trigger,
    examples=["quantized w8a8 2x2x0 activations=f32 group=0 int8-result=yes"],
    witness=witness,
)
