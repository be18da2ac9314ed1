from typing import Any

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._quantized import pointwise
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import CRASH


def trigger(problem: Quantized) -> bool:
    return problem.dtype is DType.W8A8 and problem.k == 0


def witness(device: Any) -> bool:
    import torch

    empty = torch.ones(2, 0, dtype=torch.int8)
    return crashes(lambda: pointwise(empty, empty))


BUG = KnownBug(
    title="onednn.qlinear_pointwise divides by zero when K is 0",
    package="torch",
    backends=("cpu",),
    operations=("quantized",),
    effect=CRASH,
    context="*",
    when="w8a8 with K = 0",
    trigger=trigger,
    examples=["quantized w8a8 2x2x0 activations=f32 group=0 int8-activations=by-tensor"],
    witness=witness,
)
