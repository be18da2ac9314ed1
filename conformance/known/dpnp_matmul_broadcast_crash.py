from typing import Any

from xconform.conformance.known import (
    EVERY_BACKEND,
    KnownBug,
    crashes,
    dpnp_matmul_broadcast,
    in_dtypes,
)
from xconform.kernels import Problem
from xconform.reports.model.effects import CRASH


def trigger(problem: Problem) -> bool:
    return bool(problem.batch) and dpnp_matmul_broadcast.trigger(problem)


def witness(device: Any) -> bool:
    import dpnp  # type: ignore[import-not-found]

    # 2 GB are read from a buffer of 16 kB.
    a = dpnp.broadcast_to(dpnp.ones(4096, dtype="f4"), (2, 2**17, 4096))
    return crashes(lambda: dpnp.asnumpy(dpnp.matmul(a, dpnp.ones((2, 4096, 2), dtype="f4"))))


BUG = KnownBug(
    title="dpnp.matmul reads past a broadcast row or column, and crashes where nothing is mapped",
    package="dpnp",
    backends=EVERY_BACKEND,
    effect=CRASH,
    context="*",
    when="a batch in which A or B repeats one row or column",
    trigger=trigger,
    examples=in_dtypes("f64 f32 f16 i8", "{} 4096x2x4096 a=expanded batch=2"),
    witness=witness,
)
