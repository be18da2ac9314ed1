from typing import Any

from xconform.conformance.known import Errors, KnownBug, in_dtypes, raised
from xconform.kernels import Problem
from xconform.reports.model.effects import ERROR


def trigger(problem: Problem) -> bool:
    return "row scales" in problem.calls


def witness(device: Any) -> Errors:
    import torch

    one, a = (
        torch.ones((), device=device),
        torch.ones(16, 16, device=device).to(torch.float8_e4m3fn),
    )
    torch._scaled_mm(a, a.T, one, one, out_dtype=torch.bfloat16)
    rows, columns = one.repeat(16, 1), one.repeat(1, 16)
    return raised(lambda: torch._scaled_mm(a, a.T, rows, columns, out_dtype=torch.bfloat16))


BUG = KnownBug(
    title="torch._scaled_mm on some CPUs fails an internal assertion on row-wise scales",
    package="torch",
    backends=("cpu",),
    effect=ERROR,
    context="*",
    when="fp8 with row-wise scales",
    ordinary=True,
    trigger=trigger,
    examples=in_dtypes("e4m3 e5m2", "{} 16x16x16 b=column-major row-scales=yes"),
    witness=witness,
)
