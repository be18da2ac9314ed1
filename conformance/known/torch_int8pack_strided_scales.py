from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    return problem.dtype is DType.W8A16 and problem.scales.strides[1] != 1 and problem.n > 1


def witness(device: Any) -> bool:
    import torch

    x, q = torch.ones(1, 32, device=device), torch.ones(2, 32, dtype=torch.int8, device=device)
    scales = torch.tensor([1.0, 2.0, 3.0], device=device)[::2]
    got = torch._weight_int8pack_mm(x, q, scales).tolist()
    return shows("32 times the scales 1 and 3", got, right=[[32, 96]], wrong=[[32, 64]])


BUG = KnownBug(
    title="torch._weight_int8pack_mm takes strided scales for contiguous ones",
    package="torch",
    backends=("cpu",),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="w8a16 with scales that have a stride",
    trigger=trigger,
    examples=["quantized w8a16 1x2x32 activations=f32 group=0 scales=step2"],
    witness=witness,
)
