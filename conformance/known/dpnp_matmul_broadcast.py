from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, in_dtypes, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    lines = (zip(x.shape[-2:], x.strides[-2:], strict=True) for x in (problem.a, problem.b))
    return any(step == 0 and side > 1 for line in lines for side, step in line)


def witness(device: Any) -> bool:
    import dpnp  # type: ignore[import-not-found]

    a = dpnp.ones((4, 3, 2), dtype="f4")
    b = dpnp.broadcast_to(dpnp.arange(12, dtype="f4").reshape(4, 1, 3), (4, 2, 3))
    # The first matrix is read as if its second row followed its first.
    return shows(
        "the first row", dpnp.asnumpy(dpnp.matmul(a, b))[0, 0].tolist(), [0, 2, 4], [3, 5, 7]
    )


BUG = KnownBug(
    title="dpnp.matmul takes a broadcast row or column for contiguous, and is wrong",
    package="dpnp",
    backends=EVERY_BACKEND,
    effect=WRONG,
    when="a batch in which A or B repeats one row or column",
    trigger=trigger,
    examples=in_dtypes("f64 f32 f16 i8", "{} 3x3x2 b=expanded batch=4"),
    witness=witness,
)
