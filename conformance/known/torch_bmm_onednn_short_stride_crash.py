from typing import Any

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._strides import has_short_unit_stride, is_bmm_of_one_row
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import CRASH


def trigger(problem: Problem) -> bool:
    is_long = problem.n > 16 and problem.k >= 2048
    is_f16 = problem.dtype is DType.F16
    return is_f16 and is_bmm_of_one_row(problem) and is_long and has_short_unit_stride(problem.out)


def witness(device: Any) -> bool:
    import torch

    def products() -> None:
        # It writes past its scratch memory, and the process dies when the heap is next used.
        for n, k in 20 * [(97, 2048)] + 20 * [(512, 4096)]:
            a, b, out = (
                torch.ones(1, *size, dtype=torch.float16, device=device)
                for size in ((1, k), (n, k), (1, n))
            )
            torch.bmm(a, b.mT, out=out.as_strided((1, 1, n), (1, 1, 1)))

    return crashes(products)


BUG = KnownBug(
    title="torch.bmm through oneDNN corrupts the heap when the one row of out has a short stride",
    package="torch",
    backends=("cpu",),
    effect=CRASH,
    when="f16 on several threads, a batch of one, M = 1, N > 16, K >= 2048, and an output whose "
    "row stride is under N",
    trigger=trigger,
    examples=["f16 1x97x5768 batch=1 out.unit=1"],
    witness=witness,
)
