"""The logical device, and the objects that must go before it does."""

from typing import Any

from xconform.devices.vulkan.binding import Lost, call, chain, pointer, vk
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
        created = vk.ffi.new("VkDevice*")
        call("vkCreateDevice", physical.handle, pointer(info), vk.ffi.NULL, created)
        self.device = created[0]
        self.queues = [vk.vkGetDeviceQueue(self.device, physical.family, i) for i in range(queues)]
        self._owned: dict[tuple[Any, str], None] = {}
        self.lost: str | None = None
        """Why the device takes no more calls."""

    def call(self, name: str, *arguments: Any) -> int:
        """Call the driver, unless the device is lost or closed."""
        if self.lost:
            raise Lost(self.lost)
        try:
            return call(name, *arguments)
        except Lost as error:
            self.lost = str(error)
            raise

    def made(self, kind: str, name: str, *arguments: Any) -> Any:
        """The value of type `kind` that a function of the device returns in its last argument."""
        value = vk.ffi.new(f"{kind}*")
        self.call(name, self.device, *arguments, value)
        return value[0]

    def own(self, handle: Any, destroyer: str) -> Any:
        self._owned[handle, destroyer] = None
        return handle

    def create(self, kind: str, info: Any) -> Any:
        """An object such as "Buffer", which lasts until `destroy` or `close`."""
        handle = self.made(f"Vk{kind}", f"vkCreate{kind}", pointer(info), vk.ffi.NULL)
        return self.own(handle, f"vkDestroy{kind}")

    def destroy(self, handle: Any, destroyer: str) -> None:
        """Does nothing after `close`, which a buffer's last reference may outlive."""
        if self._owned.pop((handle, destroyer), False) is None:
            getattr(vk.lib, destroyer)(self.device, handle, vk.ffi.NULL)

    def close(self) -> None:
        """No work may be pending."""
        self.lost = "the device is closed"
        for handle, destroyer in reversed(list(self._owned)):
            self.destroy(handle, destroyer)
        vk.lib.vkDestroyDevice(self.device, vk.ffi.NULL)
