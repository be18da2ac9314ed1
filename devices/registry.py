"""From the text of `--device` to an open device."""

from __future__ import annotations

import pkgutil

from xconform.devices.device import Device, Unavailable
from xconform.devices.files import LoadError, load_object, names_file

BUILT_IN = {
    "cpu": "xconform.devices.cpu:CpuDevice",
    "cuda": "xconform.devices.cuda:CudaDevice",
    "xpu": "xconform.devices.xpu:XpuDevice",
    "npu": "xconform.devices.npu:NpuDevice",
    "vulkan": "xconform.devices.vulkan.device:VulkanDevice",
}


def names() -> list[str]:
    """The device types that `all` stands for, present or not."""
    return list(BUILT_IN)


def open_device(text: str) -> Device:
    """Open NAME or FILE.py:Class, with an optional :INDEX, or raise `Unavailable`.

    Only that vendor's modules are loaded.
    """
    name, index = _split(text.strip())
    try:
        return _plugin(name)(index)
    except LoadError as error:
        raise Unavailable(str(error)) from error
    except ImportError as error:
        raise Unavailable(f"{name} cannot be loaded: {error}") from error


def _split(text: str) -> tuple[str, int]:
    name, colon, index = (part.strip() for part in text.rpartition(":"))
    if colon and index.isdecimal():
        return name, int(index)
    if colon and not names_file(text):
        raise Unavailable(f"the index in {text!r} is not a whole number")
    return text, 0


def _plugin(name: str) -> type[Device]:
    if names_file(name):
        plugin = load_object(name)
    elif name.lower() in BUILT_IN:
        plugin = pkgutil.resolve_name(BUILT_IN[name.lower()])
    else:
        raise Unavailable(f"unknown device {name!r}; choose from {', '.join(names())} or all")
    if not (isinstance(plugin, type) and issubclass(plugin, Device)):
        raise Unavailable(f"{name} is not a subclass of xconform.devices.Device")
    return plugin
