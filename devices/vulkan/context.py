"""The logical device, and the objects that must go before it does."""

from __future__ import annotations

from typing import Any

from xconform.devices.vulkan.binding import chain, made, pointer, vk
from xconform.devices.vulkan.physical import Physical


class Context:
    def __init__(self, physical: Physical, queues: int) -> None:
        self.physical = physical
        wanted = vk.VkDeviceQueueCreateInfo(
            queueFamilyIndex=physical.family, pQueuePriorities=[1.0] * queues, queueCount=queues
        )
        info = vk.VkDeviceCreateInfo(
            pNext=chain(*physical.features),
            pQueueCreateInfos=[wanted],
            ppEnabledExtensionNames=physical.extensions,
        )
        self.device = made(
            "VkDevice", "vkCreateDevice", physical.handle, pointer(info), vk.ffi.NULL
        )
        self.queues = [vk.vkGetDeviceQueue(self.device, physical.family, i) for i in range(queues)]
        self._owned: dict[tuple[Any, str], None] = {}

    def own(self, handle: Any, destroyer: str) -> Any:
        self._owned[handle, destroyer] = None
        return handle

    def create(self, kind: str, info: Any) -> Any:
        """An object such as "Buffer", which lasts until `destroy` or `close`."""
        handle = made(f"Vk{kind}", f"vkCreate{kind}", self.device, pointer(info), vk.ffi.NULL)
        return self.own(handle, f"vkDestroy{kind}")

    def destroy(self, handle: Any, destroyer: str) -> None:
        """Does nothing after `close`, which a buffer's last reference may outlive."""
        if self._owned.pop((handle, destroyer), False) is None:
            getattr(vk.lib, destroyer)(self.device, handle, vk.ffi.NULL)

    def close(self) -> None:
        """No work may be pending."""
        for handle, destroyer in reversed(list(self._owned)):
            self.destroy(handle, destroyer)
        vk.lib.vkDestroyDevice(self.device, vk.ffi.NULL)
