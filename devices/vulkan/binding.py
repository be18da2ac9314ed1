"""The one place that imports the `vulkan` package, and only when a device is opened."""

import importlib
from itertools import pairwise
from typing import Any

from xconform.devices.device import Unavailable

_DEVICE_LOST = -4


class VulkanError(RuntimeError):
    """A call into the driver failed."""


class Lost(VulkanError):
    """The device is lost or hangs, and takes no more work."""


class _Package:
    """`vk.VkX(...)` makes a structure, `vk.VK_X` is a constant and `vk.lib` the raw loader."""

    def __getattr__(self, name: str) -> Any:
        try:
            package = importlib.import_module("vulkan")
        except ImportError as error:
            raise Unavailable("the vulkan package is missing: pip install vulkan") from error
        except OSError as error:
            raise Unavailable(
                "there is no Vulkan loader: install libvulkan1 (Debian, Ubuntu), vulkan-loader "
                "(Fedora) or your GPU's driver"
            ) from error
        # Hundreds of the package's constants are None, which its structures silently drop.
        if (value := getattr(package, name)) is None:
            raise AttributeError(f"the vulkan package has no value for {name}")
        setattr(self, name, value)
        return value


vk = _Package()


def call(name: str, *arguments: Any) -> int:
    """Call a function that returns a VkResult, and raise if that is an error.

    The package's own wrappers convert every argument, which is too slow for each launch.
    """
    result: int = getattr(vk.lib, name)(*arguments)
    if result == _DEVICE_LOST:
        raise Lost(f"the device was lost: {name} returned VK_ERROR_DEVICE_LOST")
    if result < 0:
        raise VulkanError(f"{name} returned {vk.ffi.string(vk.ffi.cast('VkResult', result))}")
    return result


def pointer(structure: Any) -> Any:
    """It does not keep `structure` alive."""
    return vk.ffi.addressof(structure)


def chain(*structures: Any) -> Any:
    """Link structures through pNext, and point to the first. The caller keeps them alive."""
    for one, following in pairwise(structures):
        one.pNext = pointer(following)
    return pointer(structures[0])


def newer_structure(kind: int) -> tuple[Any, Any]:
    """A structure of 32-bit fields that the package predates, and a pointer to those fields."""
    structure = vk.VkPhysicalDeviceFeatures2(sType=kind)  # it has room for 55
    return structure, vk.ffi.cast("uint32_t*", vk.ffi.addressof(structure, "features"))


def extension_function(instance: Any, name: str, signature: str | None = None) -> Any:
    """One that the package predates needs its C `signature`."""
    kind = signature or f"PFN_{name}"
    return vk.ffi.cast(kind, vk.lib.vkGetInstanceProcAddr(instance, name.encode()))


def text(characters: Any) -> str:
    return characters if isinstance(characters, str) else vk.ffi.string(characters).decode()
