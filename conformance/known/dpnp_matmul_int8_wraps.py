from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    return problem.out_dtype is not problem.dtype and 1 in (problem.k, problem.out.size)


def witness(device: Any) -> bool:
    import dpnp  # type: ignore[import-not-found]

    a = dpnp.full((3, 1), 100, dtype="i1")
    got = int(dpnp.matmul(a, a.T.copy(), dtype="i4")[0, 0])
    return shows("100 * 100 in int32", got, right=10000, wrong=10000 % 256)


BUG = KnownBug(
    title="dpnp.matmul ignores dtype= when K is 1 or the result is one element, so int8 wraps",
    package="dpnp",
    backends=EVERY_BACKEND,
    effect=WRONG,
    when="K = 1 or a result of one element, in a wider output type",
    context="*",
    ordinary=True,
    trigger=trigger,
    examples=["i8 3x3x1 values=int8-range"],
    witness=witness,
)
