from typing import Any

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.conformance.known._quantized import is_engine, packed_ones
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    return problem.k == 0


def witness(device: Any) -> bool:
    import torch

    packed = packed_ones("fbgemm", 8, 0, torch.full((8,), 37.0))
    got = torch.ops.quantized.linear_dynamic(torch.ones(8, 0), packed)
    return shows("an empty sum plus a bias of 37", distinct(got), right=[37])


BUG = KnownBug(
    title="quantized.linear with the engine x86 or fbgemm writes no result when K is 0",
    package="torch",
    backends=("cpu",),
    kernel=is_engine("x86", "fbgemm"),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="w8a8 with K = 0",
    trigger=trigger,
    examples=["quantized w8a8 8x8x0 activations=f32 group=0 bias=row"],
    witness=witness,
)
