"""The ways in which a test ends without a pass."""

import re
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path

from xconform.conformance.engine.space.line import Line
from xconform.devices import Unsupported
from xconform.kernels.dtypes import Array
from xconform.kernels.kernel import KernelUnusable

__all__ = ["DeviceLost", "Failure", "Inconclusive", "NoSandbox", "NotRun", "Unsupported", "Untimed"]


class Failure(AssertionError):
    """The backend is wrong. The message says what, where and by how much."""

    def __init__(
        self,
        message: str,
        expected: Array | None = None,
        allowed: Array | float = 0.0,
        shows: Collection[str] = (),
        effect: str | None = None,
    ) -> None:
        super().__init__(message)
        self.expected, self.allowed = expected, allowed
        """If an output is wrong: the right one, and how far each element may be from it."""
        self.shows, self.effect = shows, effect
        """Its symptoms, and its effect if that is not the usual one of its check."""
        self.ulps = inf
        """Where sums outgrow the output type: the median error, in units of its last place."""


class Untimed(Failure):
    """A product that was to be timed is wrong."""


class Inconclusive(Exception):
    """The control or the noise allowed no verdict."""


class NotRun(Exception):
    """The machine kept the case from running. That is red, but it is no finding."""


class NoSandbox(Unsupported):
    """No second process can open the device, as on a GPU in exclusive mode."""


class NotLaunched(NoSandbox):
    """A problem that only the sandbox runs raised there, so nothing was checked."""


class DeviceLost(Exception):
    """After this failure the device answers no more, so the process must go."""

    def __init__(self, message: str, line: Line | None = None) -> None:
        super().__init__(message)
        self.line = line


@contextmanager
def during(step: str) -> Iterator[None]:
    """Add to a failure's message the step in which it came."""
    try:
        yield
    except Failure as failure:
        failure.args = (f"{step}: {failure}",) if step else failure.args
        raise


def describe(error: BaseException) -> str:
    """A failure's own words, or an exception with the place that raised it."""
    if isinstance(error, Failure | KernelUnusable | DeviceLost):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = "\n".join(str(error).strip().splitlines()[:6])[:600]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {text}"


def portable(text: str) -> str:
    """`text` without the folders that would name the user: results get published."""
    for folder, short in ((Path.cwd(), "."), (Path.home(), "~")):
        if len(folder.parts) > 1:
            text = re.sub(re.escape(str(folder)) + r"(?=[/\\])", short, text)
    return text
