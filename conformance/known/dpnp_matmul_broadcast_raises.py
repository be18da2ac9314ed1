from typing import Any

from xconform.conformance.known import EVERY_BACKEND, Errors, KnownBug, in_dtypes, raised
from xconform.conformance.known.dpnp_matmul_broadcast import trigger
from xconform.reports.model.effects import ERROR


def witness(device: Any) -> Errors:
    import dpnp  # type: ignore[import-not-found]

    a, b = dpnp.ones((3, 2), dtype="f4"), dpnp.broadcast_to(dpnp.ones(3, dtype="f4"), (2, 3))
    dpnp.matmul(a, b.copy())
    return raised(lambda: dpnp.matmul(a, b))


BUG = KnownBug(
    title="dpnp.matmul raises on a matrix that is one row or column, broadcast",
    package="dpnp",
    backends=EVERY_BACKEND,
    effect=ERROR,
    when="A or B repeats one row or column",
    trigger=trigger,
    examples=in_dtypes("f64 f32", "{} 3x3x2 b=expanded"),
    witness=witness,
)
