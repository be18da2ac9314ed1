from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    by_column = problem.a.strides[0] <= problem.a.strides[1] and min(problem.a.shape) > 1
    return problem.dtype is DType.W8A16 and by_column


def witness(device: Any) -> bool:
    import torch

    x = torch.tensor([[1, 2], [4, 8]], dtype=torch.bfloat16, device=device).T
    q = torch.ones(1, 2, dtype=torch.int8, device=device)
    got = torch._weight_int8pack_mm(x, q, x[0, :1]).tolist()
    return shows("the sums of the rows", got, right=[[5], [10]], wrong=[[3], [12]])


BUG = KnownBug(
    title="torch._weight_int8pack_mm on CUDA is wrong for column-major activations",
    package="torch",
    backends=("cuda",),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="w8a16 with a column-major A",
    ordinary=True,
    trigger=trigger,
    examples=["quantized w8a16 2x8x16 activations=bf16 group=0 a=column-major"],
    witness=witness,
)
