"""The stream half of a device plugin.

`Stream` and `Event` have the method names of torch's, so a torch backend's own objects serve as
they are, and equality, queries and waits are the backend's answers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol

from xconform.kernels.dtypes import Array
from xconform.kernels.layout import View


class Unsupported(Exception):
    """An optional part is absent, which makes its requirements `unsupported`."""


class MissingTool(Unsupported):
    """This one problem needs something that the machine lacks, such as a compiler."""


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


Ordering = Literal["record", "wait_event", "wait_stream", "sync", "sync_event"]


class Action(NamedTuple):
    """One line of a program that is to be compiled. It may make a value, named by its place."""

    kind: Literal["multiply", "download", "use", "new_event"] | Ordering
    """`multiply` makes a value times the identity, `download` a copy of one on the host without
    waiting, and `use` what the host then reads of one. The others are as on streams and events."""
    stream: int
    other: int | None
    """The event, the other stream, or the value. None stands for the stream's own input."""


CompiledProgram = Callable[[Sequence[Stream], Sequence[View], View], dict[int, Array]]
"""Given the streams, an input for each and the identity: all values, once the device is done."""


class Streams(ABC):
    """Makes a device's streams and events. What is not abstract is optional."""

    emulated: bool = False
    """True if the plugin's own code schedules the streams, and not the backend."""
    pool_size: int | None = None
    """How many streams `stream` hands out before it hands out the first again, if it ever does."""
    query_lags: bool = False
    """True if a query may say "not done" for a moment after the work is done."""
    query_blocks: bool = False
    """True if `Stream.query` may wait for the stream's work."""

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

    # Streams as values.

    def from_identity(self, identity: Identity) -> Stream:
        raise Unsupported("the backend makes no stream from an id")

    def handle(self, stream: Stream) -> int:
        """The runtime's own handle, such as a cudaStream_t."""
        raise Unsupported("the backend shows no native handles")

    def from_handle(self, handle: int) -> Stream:
        raise Unsupported("the backend makes no stream from a native handle")

    def generic(self, stream: Stream) -> Stream:
        """The same stream in the framework's device-agnostic class, such as `torch.Stream`."""
        raise Unsupported("the backend has no generic stream class")

    def generic_event(self) -> Event:
        raise Unsupported("the backend has no generic event class")

    def priorities(self) -> Sequence[int]:
        """The priorities that `prioritized` takes and `priority` reports."""
        raise Unsupported("the backend reports no stream priorities")

    def prioritized(self, priority: int) -> Stream:
        raise Unsupported("the backend has no stream priorities")

    def priority(self, stream: Stream) -> int:
        raise Unsupported("the backend reports no stream priorities")

    # The current stream and device.

    def current(self) -> Stream:
        """This thread's current stream on this device, whichever device is current."""
        raise Unsupported("the backend has no current stream")

    def use(self, stream: Stream) -> AbstractContextManager[object]:
        """The backend's guard, which makes `stream` and its device current."""
        raise Unsupported("the backend has no current stream")

    def peer(self) -> Any:
        """Another `Device` of this type, the same object at each call."""
        raise Unsupported("it needs two devices")

    def current_device(self) -> int:
        raise Unsupported("the backend has no current device")

    def use_device(self, index: int) -> AbstractContextManager[object]:
        raise Unsupported("the backend has no current device")

    # Memory and graphs.

    def record_stream(self, view: View, stream: Stream) -> None:
        """Keep the memory under `view`, once freed, from reuse until `stream` is done with it."""
        raise Unsupported("the backend has no record_stream")

    def host_buffer(self, data: Array, pinned: bool) -> Any:
        """A copy of flat f32 `data` from the backend's host allocator. `np.asarray` aliases it."""
        raise Unsupported("the backend has no asynchronous copies")

    def copy_async(self, target: Any, source: Any, stream: Stream) -> None:
        """Queue a copy of a whole buffer, from the host to the device or the other way."""
        raise Unsupported("the backend has no asynchronous copies")

    def capture(self, stream: Stream, work: Callable[[], None]) -> Callable[[Stream], None]:
        """Capture what `work` launches on `stream`. The result replays that on a given stream."""
        raise Unsupported("the backend has no graph capture")

    def compile(self, program: Sequence[Action]) -> CompiledProgram:
        """The program as one function, put through the framework's compiler."""
        raise Unsupported("the backend has no compiler")
