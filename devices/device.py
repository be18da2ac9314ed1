"""The interface of a device plugin."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from threadpoolctl import threadpool_limits

from xconform.devices.streams import Streams, Unsupported
from xconform.devices.workbench import Workbench
from xconform.kernels.dtypes import Array, DType
from xconform.kernels.kernel import Kernel
from xconform.kernels.operation import Product, Values


class Unavailable(Exception):
    """The device is not there. The message says what is missing and how to get it."""


@dataclass(frozen=True)
class Facts:
    """What tells one device's results from another's, and what problems are sized by."""

    name: str
    """The chip."""
    driver: str
    kind: Literal["discrete", "integrated", "cpu", "software", "unknown"]
    cores: int
    """Units that each run one tile at a time: multiprocessors, Xe cores, cube cores."""
    memory: int
    """Bytes."""
    matrix_units: tuple[DType, ...] = ()
    """The input types for which the hardware has matrix units."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Of the software under test, such as {"torch": "2.13.0"}."""
    details: Mapping[str, str] = field(default_factory=dict)
    """Anything else that a reader of the results should know."""
    stand_in: bool = False
    """True for a double or a pretend runtime, whose results are never a real device's."""
    untried: str = ""
    """Hardware on which the plugin has never run, such as "an Intel GPU", if this is some."""


@dataclass
class LibraryCall:
    """A product that a kernel left to the device's library."""

    problem: Product
    values: Values
    """Its inputs, in float64."""
    result: Array | None = None
    """None if the library raised."""


class Device(ABC):
    """A thin adapter: it never copies, waits or computes to cover for the backend under test.

    The constructor takes the device's index and raises `Unavailable` if there is no such device.
    """

    type: str
    """The name in `--device` and in case ids."""
    facts: Facts
    streams: Streams | None = None
    variants: int = 1
    """How many indices `xconform devices` lists, where each is another back end."""

    def __init__(self, index: int = 0) -> None:
        self.index = index

    @abstractmethod
    def allocate(self, dtype: DType, count: int) -> Any:
        """A flat buffer of `count` elements, freed when the last reference to it goes."""

    @abstractmethod
    def upload(self, buffer: Any, data: Array, start: int = 0) -> None:
        """Copy flat `data` into `buffer` from element `start` on, bit for bit.

        It returns when the copy is done, and waits for no stream but the default one.
        """

    def queue_upload(self, buffer: Any, data: Array) -> None:
        """As `upload`, but only later work on the default stream needs to see the data.

        `data` may change once it returns. Where processes share a GPU, each wait costs a turn.
        """
        self.upload(buffer, data)

    @abstractmethod
    def download(self, buffer: Any, data: Array, start: int = 0) -> None:
        """Fill flat `data` from element `start` of `buffer` on. It waits as `upload` does."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all work on all streams."""

    @abstractmethod
    def kernels(self) -> Sequence[Kernel]:
        """Its GEMM paths, the most trusted first, and the same objects at each call."""

    def allocate_fenced(self, dtype: DType, count: int) -> Any:
        """A buffer of whole 2 MiB with unmapped memory right before and after it. It may leak."""
        raise Unsupported("the plugin cannot put a buffer beside unmapped memory")

    def free_memory(self, release: bool = False) -> int | None:
        """The bytes that a library could still get, if the device can tell.

        With `release`, what this process has only cached is given back first.
        """
        return None

    def copy(self, target: Any, source: Any) -> None:
        """Queue a copy of a whole buffer on the default stream. It measures memory bandwidth."""
        raise Unsupported("the plugin cannot copy within the device")

    def using_threads(self, count: int) -> AbstractContextManager[object]:
        """Within it, the library computes on so many of the host's threads.

        By default that holds for OpenMP and BLAS. A library with a pool of its own needs more.
        """
        limits: AbstractContextManager[object] = threadpool_limits(count)
        return limits

    def ways_round(self, problem: Product) -> Sequence[Kernel]:
        """Kernels that get the result of `problem` by other calls, each named for how."""
        return ()

    def workbench(self) -> Workbench:
        """Where the sweep makes operands and compares results: by default, on the host."""
        return Workbench(self)

    def intercept(
        self, problem: Product, chosen: Callable[[Product], bool], mend: bool
    ) -> AbstractContextManager[list[LibraryCall]]:
        """Lists the `chosen` products that a launch of `problem` in the block asks of the library.

        With `mend`, they get the right answer instead, and the library is not called. Without this
        method, no bug of the library excuses a user's kernel.
        """
        return nullcontext([])

    def libraries(self) -> Sequence[Path]:
        """The backend's native libraries, or folders of them, for the footprint chapter."""
        return ()

    def close(self) -> None:  # noqa: B027
        """Release everything."""
