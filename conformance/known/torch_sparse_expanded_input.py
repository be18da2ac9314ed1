from typing import Any

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._sparse import first_of_four, reads_a_in_place
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import CRASH


def trigger(problem: Quantized) -> bool:
    return reads_a_in_place(problem) and problem.a.span < problem.a.size


def witness(device: Any) -> bool:
    import torch

    row = torch.ones(1, 4096, dtype=torch.half, device=device)
    weight = first_of_four(16, 4096, device)
    return crashes(lambda: torch.nn.functional.linear(row.expand(2**17, -1), weight).cpu())


BUG = KnownBug(
    title="A 2:4 sparse weight reads past the end of an expanded input",
    link="https://github.com/pytorch/pytorch/issues/109175",
    package="torch",
    backends=("cuda",),
    operations=("quantized",),
    effect=CRASH,
    context="*",
    overreads="a",
    when="M a multiple of 8, and an A whose rows share memory",
    trigger=trigger,
    examples=["quantized sparse24 8x16x16 a=expanded"],
    witness=witness,
)
