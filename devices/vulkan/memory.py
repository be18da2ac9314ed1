"""Buffers. Small ones are cut from slabs and reused: drivers allocate slowly, and only so often."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any

import numpy as np

from xconform.devices.vulkan.binding import VulkanError, pointer, vk
from xconform.devices.vulkan.context import Context
from xconform.kernels.dtypes import Array

_SMALLEST = 4096  # a multiple of every binding alignment, which Vulkan caps at 256
_SLAB = 2**22
_LARGEST_KEPT = 2**26


@dataclass(frozen=True)
class Block:
    """A range of a VkBuffer."""

    handle: Any
    offset: int
    mapped: Array | None


@dataclass(eq=False)
class Buffer:
    """A block on loan. Work that uses it holds a reference until it is done."""

    block: Block
    size: int
    release: Callable[[], None]

    @property
    def bytes(self) -> Array:
        assert self.block.mapped is not None, "only staging memory is mapped"
        return self.block.mapped[: self.size]

    def __del__(self) -> None:
        self.release()


class Heap:
    """Memory on the device, or with `staging` memory that the host maps."""

    def __init__(self, context: Context, staging: bool = False) -> None:
        self._context, self._staging = context, staging
        self._free: defaultdict[int, list[Block]] = defaultdict(list)
        self._lock = Lock()

    def allocate(self, size: int) -> Buffer:
        if size > _LARGEST_KEPT:
            handle, memory = self._create(size)
            return Buffer(Block(handle, 0, None), size, partial(self._destroy, handle, memory))
        rounded = max(1 << (size - 1).bit_length(), _SMALLEST)
        with self._lock:
            free = self._free[rounded]
            if not free:
                free += self._slab(rounded)
            block = free.pop()
        return Buffer(block, size, partial(free.append, block))

    def _slab(self, each: int) -> list[Block]:
        size = max(each, _SLAB)
        handle, memory = self._create(size)
        starts = range(0, size, each)
        if not self._staging:
            return [Block(handle, start, None) for start in starts]
        address = self._context.made("void*", "vkMapMemory", memory, 0, size, 0)
        mapped = np.frombuffer(vk.ffi.buffer(address, size), np.uint8)
        return [Block(handle, start, mapped[start : start + each]) for start in starts]

    def _create(self, size: int) -> tuple[Any, Any]:
        context = self._context
        if size > (most := context.physical.capabilities.allocation_bytes):
            raise VulkanError(f"{size} bytes are more than the {most} of the largest allocation")
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        usage |= vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        handle = context.create("Buffer", vk.VkBufferCreateInfo(size=size, usage=usage))
        needs = vk.vkGetBufferMemoryRequirements(context.device, handle)
        info = vk.VkMemoryAllocateInfo(
            allocationSize=needs.size, memoryTypeIndex=self._type(needs.memoryTypeBits)
        )
        memory = context.made("VkDeviceMemory", "vkAllocateMemory", pointer(info), vk.ffi.NULL)
        context.own(memory, "vkFreeMemory")
        context.call("vkBindBufferMemory", context.device, handle, memory, 0)
        return handle, memory

    def _destroy(self, handle: Any, memory: Any) -> None:
        self._context.destroy(handle, "vkDestroyBuffer")
        self._context.destroy(memory, "vkFreeMemory")

    def _type(self, allowed: int) -> int:
        """Vulkan promises a type for the last wish of each list, and lists the best types first."""
        wishes = [vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT]
        if self._staging:
            seen = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
            wishes = [seen | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT, seen]
        memory = self._context.physical.memory
        return next(
            number
            for wish in wishes
            for number in range(memory.memoryTypeCount)
            if allowed >> number & 1 and memory.memoryTypes[number].propertyFlags & wish == wish
        )
