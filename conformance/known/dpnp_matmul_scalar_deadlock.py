import faulthandler
from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, crashes, in_dtypes
from xconform.reports.model.effects import CRASH


def witness(device: Any) -> bool:
    """On a CPU, oneMKL's multiply waits with the GIL held for a queue whose host tasks need it."""
    import dpctl  # type: ignore[import-not-found]
    import dpnp  # type: ignore[import-not-found]

    # Only an array that does not own its memory is released by such a task.
    queue = dpctl.SyclQueue(property="in_order")
    big, one = (dpnp.ones((n, n), dtype="f4").to_device(queue) for n in (1024, 1))
    dpnp.matmul(one, one)

    def behind_other_work() -> None:
        for _ in range(5):
            for _ in range(3):
                dpnp.matmul(big, big + 1)
            faulthandler.dump_traceback_later(10, exit=True)  # it ends a hang, with status 1
            dpnp.matmul(one, one)
            faulthandler.cancel_dump_traceback_later()

    return crashes(behind_other_work)


BUG = KnownBug(
    title="dpnp.matmul of two single numbers deadlocks behind unfinished work on its queue",
    package="dpnp",
    backends=EVERY_BACKEND,
    effect=CRASH,
    context="*",
    when="M, N and K of 1, on a busy queue",
    trigger=lambda problem: problem.size == (1, 1, 1),
    examples=in_dtypes("f64 f32", "{} 1x1x1 history=queued"),
    witness=witness,
)
