from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, in_dtypes, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import BOUNDS


def trigger(problem: Problem) -> bool:
    return problem.form == "vecmat" and not problem.batch and problem.out.strides[-1] != 1


def witness(device: Any) -> bool:
    import torch

    a, b, memory = (torch.ones(size, device=device) for size in ((2,), (2, 3), (6,)))
    torch.matmul(a, b, out=memory[::2])
    return shows("the memory of out", memory.tolist(), [2, 1, 2, 1, 2, 1], wrong=[2, 2, 2, 1, 1, 1])


BUG = KnownBug(
    title="torch.matmul of a vector and a matrix ignores the stride of out=",
    package="torch",
    backends=EVERY_BACKEND,
    effect=BOUNDS,
    when="matmul of a vector and a matrix, into an output whose stride is not 1",
    shows=["writes in the gaps of the output"],
    trigger=trigger,
    examples=in_dtypes("f64 f32 tf32 f16 bf16", "{} 1x3x2 out=step2 call=vector"),
    witness=witness,
)
