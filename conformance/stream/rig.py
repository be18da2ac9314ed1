"""What a trial works with: warm streams, cells, and holds that can tell whether they are on."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.verdicts import Failure, Unsupported
from xconform.conformance.stream.cells import NEW, OLD, Cells
from xconform.conformance.stream.chain import Chain
from xconform.devices import Device, Event, Stream, Streams
from xconform.kernels import View

_LAG_SECONDS = 2.0  # how long a backend that declares `query_lags` gets
_CANDIDATES, _FEWEST = 5, 3  # streams


class Missed(Exception):
    """The hold ended too early or the control stayed right, so this trial shows nothing."""


class Suspect(Missed):
    """What a fault would cause every time, and a stalled machine might cause once."""


def streams_of(device: Device) -> Streams:
    if device.streams is None:
        raise Unsupported("the device has no streams")
    return device.streams


class Station:
    """What is made once for a device, and serves all its trials."""

    def __init__(self, device: Device) -> None:
        self.streams, self.cells = streams_of(device), Cells(device)
        self.ever_held = False
        self.gave_up = False

    @cached_property
    def chain(self) -> Chain:
        return Chain(self.cells, self.streams.stream())

    @cached_property
    def sleeps(self) -> bool:
        """Whether the backend has a hold of its own, which this warms."""
        try:
            self.streams.hold(self.streams.stream(), 0.001)
        except Unsupported:
            return False
        self.cells.device.synchronize()
        return True

    @staticmethod
    def of(device: Device) -> Station:
        # On the device itself, so that its buffers go when the device does.
        if "_stream_station" not in vars(device):
            vars(device)["_stream_station"] = Station(device)
        station: Station = vars(device)["_stream_station"]
        return station


class Rig:
    """One trial. Make streams, cells and events before the hold: making them may block."""

    def __init__(self, case: Case, seconds: float, device: Device | None = None) -> None:
        self.case, self.seconds, self.device = case, seconds, device or case.device
        self.station = station = Station.of(self.device)
        self.streams, self.cells = station.streams, station.cells
        self.read, self.copy = self.cells.read, self.cells.copy
        sleeps = case.settings.hold == "backend" and station.sleeps
        self.occupy = self.streams.hold if sleeps else station.chain.hold
        self.kind = "backend" if sleeps else "gemm"
        self.choosy = False
        """Whether a new stream must first be seen to run beside the others."""
        self.times = False
        """Set by a trial that records a timing event while a hold is on."""
        self._used: list[Stream] = []
        self._kept: list[View] = []
        self._scratch = self.cell()
        self._canaries = [self.cell() for _ in range(3)]

    def cell(self, value: float = OLD) -> View:
        self._kept.append(self.cells.make(value))
        return self._kept[-1]

    def stream(self, stream: Stream | None = None) -> Stream:
        """A new stream, or the one given, after a first launch, which can block the host."""
        if stream is None and (stream := self._apart()) is None:
            stream = self.streams.stream()
        self._used.append(stream)
        self.produce(self._scratch, stream)
        self.settle()
        return stream

    def _apart(self) -> Stream | None:
        """A stream that the others and the default one overtake, if it is `choosy` and finds one.

        ROCm puts all streams on four hardware queues, and streams on one queue run in turn.
        """
        for _ in range(_CANDIDATES * self.choosy):
            stream, canary = self.streams.stream(), self.cell()
            self.occupy(stream, self.seconds / _CANDIDATES)
            self.produce(canary, stream)
            for other in self._used:
                self.produce(self._scratch, other)
                other.synchronize()
            apart = self.read(canary) == OLD
            stream.synchronize()
            if apart:
                return stream
        self.choosy = False
        return None

    def several(self, most: int) -> list[Stream]:
        """That many different streams, or as many as the pool has or as run apart."""
        found: list[Stream] = []
        while len(found) < min(most, self.streams.pool_size or most):
            if self.choosy and len(found) >= _FEWEST:
                if (apart := self._apart()) is None:
                    break
                found.append(self.stream(apart))
            else:
                found.append(self.stream())
        return found

    def produce(self, cell: View, stream: Stream) -> None:
        self.copy(cell, self.cells.new, stream)

    def busy(self, stream: Stream, share: float = 1) -> Hold:
        """Hold `stream`, and leave it to the caller to produce the canary."""
        hold = Hold(self, self._canaries.pop(), share * self.seconds)
        self.occupy(stream, hold.seconds)
        return hold

    def hold(self, stream: Stream, share: float = 1) -> Hold:
        # Behind a timing event that all streams wait for, a read of the canary would wait too.
        blind = self.times and getattr(self.streams, "timing_serializes", False)
        end = self.streams.event() if blind else None
        hold = replace(self.busy(stream, share), end=end)
        self.produce(hold.canary, stream)
        if end:
            end.record(stream)
            self.case.measurements["timing events serialize streams"] = True
        hold.require("its own launch returned, as on a device that runs everything synchronously")
        return hold

    def settle(self) -> None:
        """Wait for everything, in two ways, since either may be the fault."""
        self.device.synchronize()
        for stream in self._used:
            stream.synchronize()

    def expect(self, cell: View, value: float, fault: str) -> None:
        if (found := self.read(cell)) != value:
            stale = "the value from before" if found == OLD else "another value"
            raise Failure(f"{fault}\nread {found:g}, {stale}; expected {value:g}")

    def control(self, cell: View, spoiled: float = OLD) -> None:
        """`cell` was copied without the guarantee under test, so it must be spoiled."""
        if self.read(cell) != spoiled:
            raise Missed("the control, which has no such guarantee, came out right all the same")

    def says_done(self, query: Callable[[], bool]) -> bool:
        """Ask about work that is known to be done."""
        deadline = time.monotonic() + _LAG_SECONDS * self.streams.query_lags
        while time.monotonic() < deadline and not query():
            time.sleep(0.001)
        return query()


@dataclass(frozen=True)
class Hold:
    """A busy stream. Whether it still is, is read from data: queries are under test."""

    rig: Rig
    canary: View
    """Becomes NEW as the hold ends."""
    seconds: float
    end: Event | None = None
    """Stands in for the canary where that cannot be read in time."""

    def on(self) -> bool:
        on = not self.end.query() if self.end else self.rig.read(self.canary) == OLD
        self.rig.station.ever_held |= on
        return on

    def require(self, moment: str) -> None:
        if not self.on():
            raise Missed(f"the hold was over before {moment}")

    def expect_over(self, fault: str) -> None:
        if self.end and not self.end.query():
            raise Failure(fault)
        self.rig.expect(self.canary, NEW, fault)

    @contextmanager
    def outlasts(self, step: str) -> Iterator[None]:
        """The block must return while the hold is on."""
        began = time.perf_counter()
        yield
        took = time.perf_counter() - began
        if took > self.seconds / 2 and not self.on():
            raise Suspect(f"{step} blocked the host for {took:.2f} s, until the hold was over")
        self.require(f"{step} returned")
