from functools import partial
from typing import Any

from xconform.conformance.known import EVERY_BACKEND, Errors, KnownBug, raised
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import ERROR


def trigger(problem: Problem) -> bool:
    squared = problem.b.strides == problem.a.transposed().strides and problem.m == problem.n
    return problem.dtype is DType.F16 and (1 in (problem.m, problem.n) or squared)


def witness(device: Any) -> Errors:
    import dpnp  # type: ignore[import-not-found]

    a = dpnp.ones((2, 3), dtype="f2")
    dpnp.matmul(a, b := a.T.copy())
    pairs = ((a[:1], b), (a[:1], b[:, :1]), (a, a.T))
    return raised(*(partial(dpnp.matmul, *pair) for pair in pairs))


BUG = KnownBug(
    title="dpnp.matmul raises in f16 on a single row or column, and on A times its transpose",
    package="dpnp",
    backends=EVERY_BACKEND,
    effect=ERROR,
    when="f16, with M or N = 1, or B the transpose of A",
    context="*",
    ordinary=True,
    trigger=trigger,
    examples=["f16 1x2x3"],
    witness=witness,
)
