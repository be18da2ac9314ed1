from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.conformance.known._quantized import pointwise
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    return problem.dtype is DType.W8A8 and problem.c is not None and not problem.c.is_dense


def witness(device: Any) -> bool:
    import torch

    zeros, bias = torch.zeros(2, 1, dtype=torch.int8), torch.tensor([1.0, 2.0, 3.0])[::2]
    got = pointwise(zeros[:1], zeros, bias).tolist()
    return shows("zeros plus the bias 1 and 3", got, right=[[1, 3]], wrong=[[1, 2]])


BUG = KnownBug(
    title="onednn.qlinear_pointwise takes a strided bias for a contiguous one",
    package="torch",
    backends=("cpu",),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="w8a8 with a bias that has a stride",
    trigger=trigger,
    examples=[
        "quantized w8a8 1x2x1 activations=f32 group=0 int8-activations=by-tensor bias=row c=step2"
    ],
    witness=witness,
)
