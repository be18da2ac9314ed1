from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.conformance.known._quantized import pointwise
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    return problem.dtype is DType.W8A8 and not problem.q.is_dense


def witness(device: Any) -> bool:
    import torch

    weight = torch.tensor([[1, 2], [3, 4]], dtype=torch.int8).T
    got = pointwise(torch.eye(2, dtype=torch.int8), weight).tolist()
    return shows("the identity times a weight", got, [[1, 2], [3, 4]], wrong=[[1, 3], [2, 4]])


BUG = KnownBug(
    title="onednn.qlinear_prepack takes a transposed or strided weight for a contiguous one",
    package="torch",
    backends=("cpu",),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="w8a8 with a weight that is not contiguous",
    ordinary=True,
    trigger=trigger,
    examples=[
        "quantized w8a8 2x2x2 activations=f32 group=0 int8-activations=by-tensor q=column-major"
    ],
    witness=witness,
)
