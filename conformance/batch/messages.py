"""What the command asks of a file's process, and what it answers."""

from pathlib import Path
from typing import Literal

from msgspec import Struct


class Request(Struct, frozen=True):
    file: str
    """FILE.py or FILE.py:NAME, as it was given."""
    device: str
    dtypes: tuple[str, ...]
    against: str | None
    seed: int
    timeout: float
    reproducers: Path
    builds: Path
    """The folder for the extensions that this file compiles."""


class Answer(Struct):
    verdict: Literal["pass", "fail", "error"]
    reason: str
    reproducer: str | None = None
    speed: float | None = None
    """The geometric mean of the ratios in `timings`."""
    timings: list[dict[str, bool | int | float | str]] = []


LOADING = "loading"
"""What a process notes in its black box until the kernel is ready to be called."""
