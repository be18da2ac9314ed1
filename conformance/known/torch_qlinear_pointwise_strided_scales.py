from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.conformance.known._quantized import pointwise
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    if problem.dtype is not DType.W8A8 or problem.dtype_of("scales") is not DType.F32:
        return False
    return bool(problem.scales.shape[1] > 1 and problem.scales.strides[1] != 1)


def witness(device: Any) -> bool:
    import torch

    ones, scales = torch.ones(2, 1, dtype=torch.int8), torch.tensor([1.0, 2.0, 3.0])[::2]
    got = pointwise(ones[:1], ones, scales=scales).tolist()
    return shows("ones times the scales 1 and 3", got, right=[[1, 3]], wrong=[[1, 2]])


BUG = KnownBug(
    title="onednn.qlinear_pointwise takes strided scales for contiguous ones",
    package="torch",
    backends=("cpu",),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="w8a8 with f32 scales that have a stride",
    trigger=trigger,
    examples=[
        "quantized w8a8 1x2x1 activations=f32 group=0 int8-activations=by-tensor scales=step2"
    ],
    witness=witness,
)
