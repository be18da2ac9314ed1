"""Timestamp queries."""

from dataclasses import dataclass
from threading import Lock
from typing import Any

from xconform.devices.vulkan.binding import VulkanError, vk
from xconform.devices.vulkan.context import Context

_QUERIES_A_POOL = 256


@dataclass(eq=False)
class Timestamp:
    """A query on loan."""

    pool: Any
    query: int
    free: list[tuple[Any, int]]

    def write(self, commands: Any) -> None:
        vk.lib.vkCmdResetQueryPool(commands, self.pool, self.query, 1)
        last = vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        vk.lib.vkCmdWriteTimestamp(commands, last, self.pool, self.query)

    def __del__(self) -> None:
        self.free.append((self.pool, self.query))


class Clock:
    def __init__(self, context: Context) -> None:
        self._context, self._lock = context, Lock()
        self._free: list[tuple[Any, int]] = []

    def timestamp(self) -> Timestamp:
        with self._lock:
            if not self._free:
                info = vk.VkQueryPoolCreateInfo(
                    queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=_QUERIES_A_POOL
                )
                pool = self._context.create("QueryPool", info)
                self._free += [(pool, query) for query in range(_QUERIES_A_POOL)]
            return Timestamp(*self._free.pop(), self._free)

    def milliseconds(self, start: Timestamp, end: Timestamp) -> float:
        """Both must have been written. The counter may have wrapped between them."""
        physical = self._context.physical
        half = 1 << physical.timestamp_bits - 1
        ticks = (self._ticks(end) - self._ticks(start) + half) % (2 * half) - half
        return float(ticks * physical.limits.timestampPeriod / 1e6)

    def _ticks(self, stamp: Timestamp) -> int:
        context, ticks = self._context, vk.ffi.new("uint64_t*")
        # Without the flag that waits, which has no time-out.
        into = (8, ticks, 8, vk.VK_QUERY_RESULT_64_BIT)
        if context.call("vkGetQueryPoolResults", context.device, stamp.pool, stamp.query, 1, *into):
            raise VulkanError("a timestamp is not ready although its commands are done")
        return int(ticks[0])
