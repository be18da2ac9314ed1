"""The Vulkan device. It needs no torch."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xconform.devices.device import Device, Unavailable
from xconform.devices.vulkan.binding import Lost, VulkanError, vk
from xconform.devices.vulkan.context import Context
from xconform.devices.vulkan.gemm import Coopmat, Coopmat2, Tiled
from xconform.devices.vulkan.memory import Buffer, Heap
from xconform.devices.vulkan.physical import Physical, create_instance
from xconform.devices.vulkan.pipelines import Binding, Dispatch, Pipelines, Variant
from xconform.devices.vulkan.scheduler import Scheduler, barrier
from xconform.devices.vulkan.streams import VulkanStreams
from xconform.kernels import DType, Kernel
from xconform.kernels.dtypes import Array

_STREAMS = 8
_FEWEST_QUEUES = 4  # the default stream, a producer and two consumers
_STAGING_BYTES = 2**24


class VulkanDevice(Device):
    type = "vulkan"
    streams: VulkanStreams

    def __init__(self, index: int = 0) -> None:
        super().__init__(index)
        with ExitStack() as opened:
            instance = create_instance()
            opened.callback(vk.lib.vkDestroyInstance, instance, vk.ffi.NULL)
            physical = Physical(instance, index)
            queues = min(physical.queues, _STREAMS) if physical.queues >= _FEWEST_QUEUES else 1
            try:
                context = Context(physical, queues)
            except VulkanError as error:
                raise Unavailable(f"{physical.name} cannot be opened: {error}") from error
            opened.callback(context.close)
            self.facts, self.capabilities = physical.facts(), physical.capabilities
            self.scheduler = Scheduler(context, queues if queues > 1 else _STREAMS)
            self.streams = VulkanStreams(self.scheduler, index)
            self._memory, self._staging = Heap(context), Heap(context, staging=True)
            self._pipelines = Pipelines(context)
            parts = (self.capabilities, self.scheduler, self._pipelines, self._memory)
            self._kernels = [Tiled(*parts), Coopmat(*parts), Coopmat2(*parts)]
            self._opened = opened.pop_all()

    def allocate(self, dtype: DType, count: int) -> Buffer:
        return self._memory.allocate(count * dtype.itemsize)

    def upload(self, buffer: Buffer, data: Array, start: int = 0) -> None:
        for part, staging, at in self._parts(buffer, np.ascontiguousarray(data), start):
            staging.bytes[...] = part
            self._copy(staging, 0, buffer, at, part.size)
            self.streams.default().synchronize()

    def download(self, buffer: Buffer, data: Array, start: int = 0) -> None:
        for part, staging, at in self._parts(buffer, data, start):
            self._copy(buffer, at, staging, 0, part.size)
            self.streams.default().synchronize()
            part[...] = staging.bytes

    def copy(self, target: Buffer, source: Buffer) -> None:
        self._copy(source, 0, target, 0, source.size)

    def _parts(
        self, buffer: Buffer, data: Array, start: int
    ) -> Iterator[tuple[Array, Buffer, int]]:
        """The bytes of `data` in parts, each with a staging buffer and its place in `buffer`."""
        flat, first = data.view(np.uint8), start * data.itemsize
        if not 0 <= first <= buffer.size - flat.size:
            raise ValueError(f"{flat.size} bytes from {first} on overrun a buffer of {buffer.size}")
        for at in range(0, flat.size, _STAGING_BYTES):
            part = flat[at : at + _STAGING_BYTES]
            yield part, self._staging.allocate(part.size), first + at

    def _copy(self, source: Buffer, start: int, target: Buffer, at: int, size: int) -> None:
        origin, goal = source.block, target.block

        def record(commands: Any) -> None:
            region = vk.ffi.new("VkBufferCopy*", (origin.offset + start, goal.offset + at, size))
            vk.lib.vkCmdCopyBuffer(commands, origin.handle, goal.handle, 1, region)
            if goal.mapped is not None:
                barrier(commands, vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_ACCESS_HOST_READ_BIT)

        self.scheduler.enqueue(self.streams.default().lane, record, uses=(source, target))

    def dispatch(
        self,
        spirv: Path,
        buffers: Sequence[Buffer],
        push: bytes,
        grid: tuple[int, int, int],
        stream: Any = None,
    ) -> None:
        """Queue a user's own shader, with each of `buffers` bound whole, from binding 0 on."""
        bound = [Binding.of(buffer) for buffer in buffers]
        dispatch = Dispatch(self._pipelines.get(Variant(spirv)), bound, push, grid)
        dispatch.check(self.capabilities)
        lane = (stream or self.streams.default()).lane
        self.scheduler.enqueue(lane, partial(self._pipelines.record, [dispatch]), uses=buffers)

    def synchronize(self) -> None:
        self.scheduler.drain(self.scheduler.lanes)

    def kernels(self) -> Sequence[Kernel]:
        return self._kernels

    def close(self) -> None:
        """A lost device is left to the end of the process: its objects may still be in use."""
        with suppress(Lost):
            self.streams.close()
            self.synchronize()
            self._opened.close()
