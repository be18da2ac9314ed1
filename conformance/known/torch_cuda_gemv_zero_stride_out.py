from typing import Any

from xconform.conformance.known import Errors, KnownBug, in_dtypes, raised
from xconform.kernels import Problem
from xconform.reports.model.effects import ERROR


def trigger(problem: Problem) -> bool:
    return problem.form == "matvec" and problem.out.size == 1 and problem.out.strides[-2] == 0


def witness(device: Any) -> Errors:
    import torch

    a, b, out = (torch.ones(size, device=device) for size in ((1, 3), (3,), (1,)))
    torch.matmul(a, b, out=out)
    return raised(lambda: torch.matmul(a, b, out=out.as_strided((1,), (0,))))


BUG = KnownBug(
    title="torch.matmul of one row and a vector on CUDA raises on an out= of stride 0",
    package="torch",
    backends=("cuda",),
    effect=ERROR,
    when="matmul of one row and a vector, into an output of stride 0",
    trigger=trigger,
    examples=in_dtypes("f64 f32 tf32 f16 bf16", "{} 1x1x3 out.unit=0 call=vector"),
    witness=witness,
)
