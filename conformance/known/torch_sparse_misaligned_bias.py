from typing import Any

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._sparse import first_of_four
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import CRASH


def trigger(problem: Quantized) -> bool:
    return problem.dtype is DType.SPARSE24 and problem.c is not None and problem.c.offset % 8 != 0


def witness(device: Any) -> bool:
    import torch

    x, bias = (torch.ones(size, dtype=torch.half, device=device) for size in ((32, 64), 49))
    weight = first_of_four(48, 64, device)
    return crashes(lambda: torch.nn.functional.linear(x, weight, bias[1:]).cpu())


BUG = KnownBug(
    title="A 2:4 sparse weight loses the device to a misaligned bias",
    package="torch",
    backends=("cuda",),
    operations=("quantized",),
    effect=CRASH,
    context="*",
    when="a bias that starts off 16 bytes",
    trigger=trigger,
    examples=["quantized sparse24 32x48x64 bias=row c.offset=1"],
    witness=witness,
)
