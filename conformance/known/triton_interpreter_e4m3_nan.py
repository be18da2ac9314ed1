from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, is_interpreted, shows
from xconform.kernels import DType
from xconform.kernels.operation import Product
from xconform.reports.model.effects import WRONG


def trigger(problem: Product) -> bool:
    return any(x.along and x.dtype is DType.E4M3 for x in problem.operands.values())


def witness(device: Any) -> bool:
    import torch

    from xconform.conformance.known._interpreted import converted

    got = converted(torch.nan, torch.float8_e4m3fn, torch.float32)
    return shows("an e4m3 NaN in f32", got, right=torch.nan, wrong=480)


BUG = KnownBug(
    title="Triton's interpreter reads an e4m3 NaN as 480",
    package="triton",
    backends=EVERY_BACKEND,
    operations=("dense", "block-scaled", "routed"),
    effect=WRONG,
    when="e4m3",
    kernel=is_interpreted,
    context="NaN or Inf inputs",
    trigger=trigger,
    examples=["e4m3 16x16x16 b=column-major values=nan-and-inf"],
    witness=witness,
)
