"""The ways in which a test ends without a pass."""

from collections.abc import Iterator
from contextlib import contextmanager

from xconform.devices import Unsupported
from xconform.kernels.dtypes import Array

__all__ = ["DeviceLost", "Failure", "Inconclusive", "Unsupported", "during"]


class Failure(AssertionError):
    """The backend is wrong. The message says what, where and by how much."""

    def __init__(
        self, message: str, expected: Array | None = None, allowed: Array | float = 0.0
    ) -> None:
        super().__init__(message)
        self.expected, self.allowed = expected, allowed
        """If an output is wrong: the right one, and how far each element may be from it."""


class Inconclusive(Exception):
    """The control or the noise allowed no verdict."""


class DeviceLost(Exception):
    """After this failure the device answers no more, so the process must go."""


@contextmanager
def during(step: str) -> Iterator[None]:
    """Add to a failure's message the step in which it came."""
    try:
        yield
    except Failure as failure:
        raise Failure(f"{step}: {failure}", failure.expected, failure.allowed) from None
