from typing import Any

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.conformance.known._strides import is_bmm_of_one_row
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    """The stride is no condition: oneDNN keeps the plan of the first call of each size."""
    return problem.dtype.itemsize == 2 and is_bmm_of_one_row(problem) and problem.k > 1024


def witness(device: Any) -> bool:
    import torch

    a, b, out = (
        torch.ones(1, *size, dtype=torch.float16, device=device)
        for size in ((1, 4100), (4100, 3), (1, 3))
    )
    torch.bmm(a, b, out=out.as_strided((1, 1, 3), (1, 1, 1)))
    return shows("the sums of 4100 ones", distinct(out), right=[4100])


BUG = KnownBug(
    title="torch.bmm through oneDNN is wrong when the one row of out has a short stride",
    package="torch",
    backends=("cpu",),
    effect=WRONG,
    context="*",
    when="f16 or bf16 on several threads, a batch of one, M = 1 and K > 1024, if the first call "
    "of that size had an output whose row stride is under N",
    trigger=trigger,
    examples=["f16 1x13x5768 batch=1 out.unit=1", "bf16 1x97x5768 batch=1 out.unit=1"],
    witness=witness,
)
