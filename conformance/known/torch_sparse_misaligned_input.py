from typing import Any

from xconform.conformance.known import Errors, KnownBug, raised
from xconform.conformance.known._sparse import first_of_four, reads_a_in_place
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import ERROR


def trigger(problem: Quantized) -> bool:
    return reads_a_in_place(problem) and problem.a.offset % 8 != 0


def witness(device: Any) -> Errors:
    import torch

    x = torch.ones(32 * 64 + 1, dtype=torch.half, device=device)[1:].view(32, 64)
    weight = first_of_four(48, 64, device)
    return raised(lambda: torch.nn.functional.linear(x, weight))


BUG = KnownBug(
    title="A 2:4 sparse weight raises for an input that starts off 16 bytes",
    package="torch",
    backends=("cuda",),
    operations=("quantized",),
    effect=ERROR,
    context="*",
    when="M a multiple of 8, and an A that starts off 16 bytes",
    trigger=trigger,
    examples=["quantized sparse24 32x48x64 a.offset=1"],
    witness=witness,
)
