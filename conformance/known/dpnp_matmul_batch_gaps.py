from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, distinct, in_dtypes, shows
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import BOUNDS


def trigger(problem: Problem) -> bool:
    has_gaps = problem.out.span > problem.out.size
    return problem.dtype in (DType.F16, DType.I8) and problem.batches > 1 and has_gaps


def witness(device: Any) -> bool:
    import dpnp  # type: ignore[import-not-found]

    a, whole = dpnp.ones((2, 2, 2), dtype="f2"), dpnp.full((2, 3, 2), 7, dtype="f2")
    dpnp.matmul(a, a, out=whole[:, :2])
    after = dpnp.asnumpy(whole)
    overwritten = shows("the gap after the first matrix", after[0, 2].tolist(), [7, 7])
    return overwritten and distinct(after[:, :2]) == [2]


BUG = KnownBug(
    title="dpnp.matmul in f16 and int8 overwrites the gaps in a batched out=",
    package="dpnp",
    backends=EVERY_BACKEND,
    effect=BOUNDS,
    when="f16 or i8, and a batch in an output with gaps",
    shows=["writes in the gaps of the output"],
    trigger=trigger,
    examples=in_dtypes("f16 i8", "{} 2x2x2 batch=2 out.stack=gapped"),
    witness=witness,
)
