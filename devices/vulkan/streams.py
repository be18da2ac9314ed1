"""Streams are lanes of the scheduler, and events are points on their timelines."""

from __future__ import annotations

import threading
from contextlib import suppress
from itertools import cycle
from typing import Any

from xconform.devices.streams import Identity, Streams, Unsupported
from xconform.devices.vulkan.binding import Lost
from xconform.devices.vulkan.scheduler import Lane, Point, Scheduler, Timeline
from xconform.devices.vulkan.timestamps import Clock, Timestamp


class VulkanStream:
    def __init__(self, scheduler: Scheduler, lane: Lane) -> None:
        self._scheduler, self.lane = scheduler, lane
        self.gate = Timeline(scheduler.context)

    def wait_event(self, event: VulkanEvent) -> None:
        if event.point:
            self._scheduler.enqueue(self.lane, after=event.point)

    def wait_stream(self, stream: VulkanStream) -> None:
        self._scheduler.enqueue(self.lane, after=stream.lane.end)

    def query(self) -> bool:
        return self._scheduler.reached(self.lane.end)

    def synchronize(self) -> None:
        self._scheduler.drain([self.lane])


class VulkanEvent:
    def __init__(self, scheduler: Scheduler, clock: Clock | None) -> None:
        self._scheduler, self._clock = scheduler, clock
        self.point: Point | None = None
        self.timestamp: Timestamp | None = None

    def record(self, stream: VulkanStream) -> None:
        if self._clock:
            # A new query each time, since an earlier record may still be pending.
            self.timestamp = stamp = self._clock.timestamp()
            self.point = self._scheduler.enqueue(stream.lane, stamp.write, uses=stamp)
        else:
            self.point = stream.lane.end

    def query(self) -> bool:
        return self.point is None or self._scheduler.reached(self.point)

    def synchronize(self) -> None:
        if self.point:
            self._scheduler.wait(self.point)

    def elapsed_time(self, end_event: VulkanEvent) -> float:
        if not (self._clock and self.timestamp and end_event.timestamp):
            raise ValueError("both events must be timing events that have been recorded")
        self.synchronize()
        end_event.synchronize()
        return self._clock.milliseconds(self.timestamp, end_event.timestamp)


class VulkanStreams(Streams):
    """The first lane is the default stream, and the others are handed out in turn."""

    def __init__(self, scheduler: Scheduler, index: int) -> None:
        self.emulated, self.pool_size = scheduler.shared, len(scheduler.lanes) - 1
        self._scheduler, self._index = scheduler, index
        self._all = [VulkanStream(scheduler, lane) for lane in scheduler.lanes]
        self._turns = cycle(self._all[1:])
        self._clock = Clock(scheduler.context)
        self._closing = threading.Event()
        self._holds: list[threading.Thread] = []

    def stream(self) -> VulkanStream:
        return next(self._turns)

    def default(self) -> VulkanStream:
        return self._all[0]

    def event(self, timing: bool = False) -> VulkanEvent:
        if timing and not self._scheduler.context.physical.compares_timestamps:
            raise Unsupported("the device lacks timestamps, or VK_KHR_calibrated_timestamps")
        return VulkanEvent(self._scheduler, self._clock if timing else None)

    def identity(self, stream: Any) -> Identity:
        return Identity("vulkan", self._index, self._all.index(stream))

    def hold(self, stream: Any, seconds: float) -> None:
        """The stream waits at a gate, which a thread opens `seconds` after the stream got there."""
        with self._scheduler.lock:
            arrival, gate = stream.lane.end, stream.gate.promise()
            opener = threading.Thread(target=self._open, args=(arrival, seconds, gate), daemon=True)
            opener.start()
            self._holds = [*(hold for hold in self._holds if hold.is_alive()), opener]
            self._scheduler.enqueue(stream.lane, after=gate)

    def _open(self, arrival: Point, seconds: float, gate: Point) -> None:
        with suppress(Lost):  # the next call of the stream's user reports it
            self._scheduler.wait(arrival)
            self._closing.wait(seconds)
            self._scheduler.signal(gate)

    def close(self) -> None:
        """End the holds now."""
        self._closing.set()
        for hold in self._holds:
            hold.join(self._scheduler.patience)
