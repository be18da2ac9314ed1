"""The ways in which a test ends without a pass."""

from collections.abc import Iterator
from contextlib import contextmanager

from xconform.devices import Unsupported

__all__ = ["DeviceLost", "Failure", "Inconclusive", "Unsupported", "during"]


class Failure(AssertionError):
    """The backend is wrong. The message says what, where and by how much."""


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
        raise Failure(f"{step}: {failure}") from None
