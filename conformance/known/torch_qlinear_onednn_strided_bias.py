from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.conformance.known._quantized import is_engine, packed_ones
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    return problem.c is not None and not problem.c.is_dense


def witness(device: Any) -> bool:
    import torch

    packed = packed_ones("onednn", 2, 1, torch.tensor([1.0, 2.0, 3.0])[::2])
    got = torch.ops.quantized.linear_dynamic(torch.zeros(1, 1), packed).tolist()
    return shows("zeros plus the bias 1 and 3", got, right=[[1, 3]], wrong=[[1, 2]])


BUG = KnownBug(
    title="quantized.linear with the engine onednn takes a strided bias for a contiguous one",
    package="torch",
    backends=("cpu",),
    kernel=is_engine("onednn"),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="w8a8 with a bias that has a stride",
    trigger=trigger,
    examples=["quantized w8a8 1x2x1 activations=f32 group=0 bias=row c=step2"],
    witness=witness,
)
