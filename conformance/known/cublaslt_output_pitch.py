from math import gcd
from typing import Any

from xconform.conformance.known import KnownBug, crashes
from xconform.conformance.known._cublaslt import by_each_algorithm
from xconform.kernels import Problem
from xconform.reports.model.effects import CRASH


def trigger(problem: Problem) -> bool:
    if problem.c is None or problem.c.shape != problem.out.shape:
        return False
    size = problem.out_dtype.itemsize
    of_c, of_out = (gcd(16, x.strides[-2] * size) for x in (problem.c, problem.out))
    return of_out < of_c


def witness(device: Any) -> bool:
    """Its documentation lets C and D have different leading dimensions."""
    import torch

    sides = ((140, 124), (100, 140), (100, 124), (100, 125))
    a, b, c, d = (torch.ones(x, dtype=torch.half, device=device).T for x in sides)
    return crashes(lambda: list(by_each_algorithm(-1, [a, b, c, d[:124]])))


BUG = KnownBug(
    title="cuBLASLt's algorithms lose the device when D's lines are less aligned than C's",
    package="cuda",
    backends=("cuda",),
    kernel=lambda kernel: kernel.name == "cublaslt",
    effect=CRASH,
    context="*",
    when="a whole C, and an output whose leading dimension is less aligned",
    trigger=trigger,
    examples=["f16 100x124x140 bias=full alpha=-1 out=pad1"],
    witness=witness,
)
