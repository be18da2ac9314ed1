from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.conformance.known._quantized import no_terms_on_arm, pointwise
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    return problem.dtype is DType.W8A8 and problem.k == 0 and problem.m > 0


def witness(device: Any) -> bool:
    import torch

    x = torch.ones(2, no_terms_on_arm(), dtype=torch.int8)
    return shows("the shape of the result", list(pointwise(x, x).shape), [2, 2], wrong=[0, 2])


BUG = KnownBug(
    title="onednn.qlinear_pointwise on Arm gives a result with no rows when K is 0",
    package="torch",
    backends=("cpu",),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="w8a8 with K = 0 and M of 1 or more",
    trigger=trigger,
    examples=["quantized w8a8 2x2x0 activations=f32 group=0 int8-activations=by-tensor"],
    witness=witness,
)
