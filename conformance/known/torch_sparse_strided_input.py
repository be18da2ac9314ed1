from typing import Any

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.conformance.known._sparse import first_of_four, reads_a_in_place
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    return reads_a_in_place(problem) and not (problem.a.is_dense or problem.a.transposed().is_dense)


def witness(device: Any) -> bool:
    import torch

    wide = torch.zeros(128, 256, dtype=torch.half, device=device)
    wide[:, :128] = 1
    got = torch.nn.functional.linear(wide[:, :128], first_of_four(128, 128, device))
    return shows("the sums of 32 ones, from rows with a gap after each", distinct(got), [32])


BUG = KnownBug(
    title="A 2:4 sparse weight takes a strided input for a contiguous one",
    link="https://github.com/pytorch/pytorch/issues/109175",
    package="torch",
    backends=("cuda",),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    overreads="a",  # if its rows share memory
    when="M a multiple of 8, and an A that is neither contiguous nor transposed",
    trigger=trigger,
    examples=["quantized sparse24 8x16x16 a=pad8"],
    witness=witness,
)
