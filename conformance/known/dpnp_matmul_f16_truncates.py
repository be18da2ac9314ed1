from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, shows
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import IMPRECISE


def trigger(problem: Problem) -> bool:
    return problem.out_dtype is DType.F16


def witness(device: Any) -> bool:
    import dpnp  # type: ignore[import-not-found]

    a = dpnp.array([[4096, 3]] * 2, dtype="f2")
    got = float(dpnp.matmul(a, dpnp.ones((2, 2), dtype="f2"))[0, 0])
    return shows("4096 + 3, rounded to f16", got, right=4100, wrong=4096)


BUG = KnownBug(
    title="on some CPUs, dpnp.matmul truncates f16 results, and garbles subnormal ones",
    package="dpnp",
    backends=EVERY_BACKEND,
    effect=IMPRECISE,
    when="an f16 output",
    ordinary=True,
    shows=["tolerance.probe.rounding", "tolerance.range.subnormals"],
    trigger=trigger,
    examples=["f16 16x16x16 values=rounding"],
    witness=witness,
)
