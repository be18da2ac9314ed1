"""Puts work on queues, in order, and tells on timeline semaphores how far each has come."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import RLock
from typing import Any, NamedTuple

from xconform.devices.vulkan.binding import Lost, pointer, vk
from xconform.devices.vulkan.context import Context

Record = Callable[[Any], None]
"""Writes commands into a command buffer."""


class Timeline:
    def __init__(self, context: Context) -> None:
        kind = vk.VkSemaphoreTypeCreateInfo(semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE)
        self.handle = context.create("Semaphore", vk.VkSemaphoreCreateInfo(pNext=kind))
        self.promised = 0
        """The last value that has been handed out."""
        self.sent = 0
        """The last value whose signal the driver has been given."""

    def promise(self) -> Point:
        self.promised += 1
        return Point(self, self.promised)


class Point(NamedTuple):
    timeline: Timeline
    value: int


@dataclass(frozen=True)
class _Work:
    commands: list[Any]
    after: Point | None
    done: Point
    uses: object
    """What must stay alive until it is done."""


class Lane:
    """The work of one stream, first in, first out."""

    def __init__(self, context: Context, queue: Any) -> None:
        self.queue, self.timeline = queue, Timeline(context)
        self.deferred: deque[_Work] = deque()
        self.running: deque[_Work] = deque()

    @property
    def end(self) -> Point:
        return Point(self.timeline, self.timeline.promised)


def barrier(commands: Any, stage: int, access: int) -> None:
    """Make what follows in `stage` wait for all earlier commands of the queue, and see them."""
    fields = (vk.VK_STRUCTURE_TYPE_MEMORY_BARRIER, vk.ffi.NULL, vk.VK_ACCESS_MEMORY_WRITE_BIT)
    memory, none = vk.ffi.new("VkMemoryBarrier*", (*fields, access)), vk.ffi.NULL
    everything = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
    vk.lib.vkCmdPipelineBarrier(commands, everything, stage, 0, 1, memory, 0, none, 0, none)


def order(commands: Any) -> None:
    """A queue starts its work in order, but lets it overlap unless this comes between."""
    access = vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT
    barrier(commands, vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, access)


class Scheduler:
    """With a queue for each lane, work goes straight to the driver.

    On a shared queue a wait would hold up every lane, and deadlock if its signal came later. There
    work stays on the host until the signal that it waits for has been sent.
    """

    patience = 120.0
    """Seconds after which a wait gives the device up."""

    def __init__(self, context: Context, lanes: int) -> None:
        self.context, self.shared = context, len(context.queues) < lanes
        self.lanes = [Lane(context, context.queues[0 if self.shared else i]) for i in range(lanes)]
        self.lock = RLock()
        self._idle: list[Any] = []
        self._begin = vk.VkCommandBufferBeginInfo(
            flags=vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT
        )
        pool = vk.VkCommandPoolCreateInfo(
            flags=vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
            queueFamilyIndex=context.physical.family,
        )
        self._one_more = vk.VkCommandBufferAllocateInfo(
            commandPool=context.create("CommandPool", pool), commandBufferCount=1
        )

    def enqueue(
        self,
        lane: Lane,
        record: Record | None = None,
        *,
        after: Point | None = None,
        uses: object = None,
    ) -> Point:
        """Add work to `lane`, and return the point at which it is done."""
        with self.lock:
            self._retire(lane)
            commands = [self._recorded(record)] if record else []
            done = lane.timeline.promise()
            lane.deferred.append(_Work(commands, after, done, uses))
            self._send([lane])
            return done

    def signal(self, point: Point) -> None:
        """Reach `point` from the host."""
        info = vk.VkSemaphoreSignalInfo(semaphore=point.timeline.handle, value=point.value)
        # Outside the lock, whose holder may be in a call that blocks until this signal.
        self.context.call("vkSignalSemaphore", self.context.device, pointer(info))
        with self.lock:
            point.timeline.sent = max(point.timeline.sent, point.value)
            self._send(self.lanes)

    def reached(self, point: Point) -> bool:
        return self._counter(point.timeline) >= point.value

    def wait(self, point: Point) -> None:
        new = vk.ffi.new
        handles, values = new("VkSemaphore*", point.timeline.handle), new("uint64_t*", point.value)
        kind = vk.VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO
        info = new("VkSemaphoreWaitInfo*", (kind, vk.ffi.NULL, 0, 1, handles, values))
        if self.context.call(
            "vkWaitSemaphores", self.context.device, info, int(self.patience * 1e9)
        ):
            self.context.lost = f"the device hangs: its work was not done after {self.patience:g} s"
            raise Lost(self.context.lost)

    def drain(self, lanes: Sequence[Lane]) -> None:
        """Wait for what is now on `lanes`, and let go of what it used."""
        with self.lock:
            ends = [(lane, lane.end) for lane in lanes if lane.running or lane.deferred]
        for lane, end in ends:
            self.wait(end)
            with self.lock:
                self._retire(lane)

    def _counter(self, timeline: Timeline) -> int:
        return int(self.context.made("uint64_t", "vkGetSemaphoreCounterValue", timeline.handle))

    def _retire(self, lane: Lane) -> None:
        counter = self._counter(lane.timeline)
        while lane.running and lane.running[0].done.value <= counter:
            self._idle += lane.running.popleft().commands

    def _recorded(self, record: Record) -> Any:
        if self._idle:
            commands = self._idle.pop()
        else:
            wanted = pointer(self._one_more)
            commands = self.context.made("VkCommandBuffer", "vkAllocateCommandBuffers", wanted)
        self.context.call("vkBeginCommandBuffer", commands, pointer(self._begin))
        order(commands)
        record(commands)
        self.context.call("vkEndCommandBuffer", commands)
        return commands

    def _may_send(self, lane: Lane) -> bool:
        if not lane.deferred:
            return False
        after = lane.deferred[0].after
        return not self.shared or after is None or after.timeline.sent >= after.value

    def _send(self, lanes: Sequence[Lane]) -> None:
        while lane := next(filter(self._may_send, lanes), None):
            work = lane.deferred.popleft()
            self._submit(lane.queue, work)
            lane.timeline.sent = work.done.value
            lane.running.append(work)

    def _submit(self, queue: Any, work: _Work) -> None:
        new, points = vk.ffi.new, [work.done, *filter(None, [work.after])]
        handles = new("VkSemaphore[]", [point.timeline.handle for point in points])
        values = new("uint64_t[]", [point.value for point in points])
        stage = new("VkPipelineStageFlags*", vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT)
        commands, waits = new("VkCommandBuffer[]", work.commands), len(points) - 1
        timeline = new(
            "VkTimelineSemaphoreSubmitInfo*",
            {
                "sType": vk.VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                "waitSemaphoreValueCount": waits,
                "pWaitSemaphoreValues": values + 1,
                "signalSemaphoreValueCount": 1,
                "pSignalSemaphoreValues": values,
            },
        )
        info = {
            "sType": vk.VK_STRUCTURE_TYPE_SUBMIT_INFO,
            "pNext": timeline,
            "waitSemaphoreCount": waits,
            "pWaitSemaphores": handles + 1,
            "pWaitDstStageMask": stage,
            "commandBufferCount": len(commands),
            "pCommandBuffers": commands,
            "signalSemaphoreCount": 1,
            "pSignalSemaphores": handles,
        }
        self.context.call("vkQueueSubmit", queue, 1, new("VkSubmitInfo*", info), vk.ffi.NULL)
