from typing import Any

from xconform.conformance.known import EVERY_BACKEND, Errors, KnownBug, in_dtypes, raised
from xconform.kernels import Problem
from xconform.reports.model.effects import ERROR


def trigger(problem: Problem) -> bool:
    one_unbatched = bool(problem.batch) and 2 in (len(problem.a.shape), len(problem.b.shape))
    return "matmul" in problem.calls and one_unbatched and not problem.out.is_dense


def witness(device: Any) -> Errors:
    import torch

    a, b, out = (torch.ones(size, device=device) for size in ((4, 3, 2), (2, 5), (4, 5, 3)))
    torch.bmm(a, b.expand(4, 2, 5), out=out.mT)  # the same product into the same out works
    return raised(lambda: torch.matmul(a, b, out=out.mT))


BUG = KnownBug(
    title="torch.matmul of a batch and one matrix raises on an out= that is not contiguous",
    package="torch",
    backends=EVERY_BACKEND,
    effect=ERROR,
    when="matmul of a batch and one matrix, into an output that is not contiguous",
    trigger=trigger,
    examples=in_dtypes(
        "f64 f32 tf32 f16 bf16", "{} 3x5x2 batch=3/none out=column-major call=matmul"
    ),
    witness=witness,
)
