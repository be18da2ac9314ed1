"""The stream half of a device plugin.

`Stream` and `Event` have the method names of torch's, so a torch backend's own objects serve as
they are, and equality, queries and waits are the backend's answers.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol


class Unsupported(Exception):
    """An optional part is absent, which makes its requirements `unsupported`."""


class Identity(NamedTuple):
    """A stream as a device-agnostic value, as in c10::Stream."""

    device_type: str
    device_index: int
    id: int


class Stream(Protocol):
    """A queue of device work that runs first in, first out."""

    def wait_event(self, event: Any) -> None:
        """Hold back later work until what `event` has last recorded is done. Does not block."""

    def wait_stream(self, stream: Any) -> None:
        """Hold back later work until what is now on `stream` is done. Does not block."""

    def query(self) -> bool:
        """Whether all its work is done."""

    def synchronize(self) -> None:
        """Block until all its work is done."""


class Event(Protocol):
    """A point in a stream."""

    def record(self, stream: Any) -> None:
        """Stand for the work that is now on `stream`, in place of any earlier record."""

    def query(self) -> bool:
        """Whether that work is done. True if never recorded."""

    def synchronize(self) -> None:
        """Block until that work is done."""

    def elapsed_time(self, end_event: Any) -> float:
        """Milliseconds on the device's clock from this timing event to a later one."""


class Streams(ABC):
    """Makes a device's streams and events. What is not abstract is optional."""

    emulated: bool = False
    """True if the plugin's own code schedules the streams, and not the backend."""

    @abstractmethod
    def stream(self) -> Stream:
        """A stream that can run beside the default one and the last few that were made."""

    @abstractmethod
    def event(self, timing: bool = False) -> Event:
        """A new event. With `timing`, a backend without timers raises `Unsupported`."""

    def default(self) -> Stream:
        """The stream that `Kernel.launch` uses when it is given none."""
        raise Unsupported("the plugin names no default stream")

    def identity(self, stream: Stream) -> Identity:
        raise Unsupported("the plugin's streams have no identity")

    def hold(self, stream: Stream, seconds: float) -> None:
        """Keep `stream` busy for about `seconds`, without blocking the host or other streams.

        Without a gate or sleep of its own, a device is held with a chain of GEMMs.
        """
        raise Unsupported("the backend has no sleep or gate")
