from typing import Any

from xconform.conformance.known import EVERY_BACKEND, Errors, KnownBug, is_interpreted, raised
from xconform.reports.model.effects import ERROR


def witness(device: Any) -> Errors:

    from xconform.conformance.known._interpreted import count

    return raised(lambda: count(4))


BUG = KnownBug(
    title="Triton 3.6's interpreter cannot run a loop to an argument, from NumPy 2.4 on",
    package="triton",
    backends=EVERY_BACKEND,
    effect=ERROR,
    when="any product",
    kernel=is_interpreted,
    context="*",
    ordinary=True,
    witness=witness,
)
