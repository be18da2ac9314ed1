"""From the text of `--device` to an open device."""

from __future__ import annotations

import pkgutil

from xconform.devices.device import Device, Unavailable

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
    """Open NAME or NAME:INDEX, or raise `Unavailable`. Only that vendor's modules are loaded."""
    name, _, index = text.lower().partition(":")
    if name not in BUILT_IN:
        raise Unavailable(f"unknown device {text!r}; choose from {', '.join(names())} or all")
    if index and not index.isdecimal():
        raise Unavailable(f"the index in {text!r} is not a whole number")
    try:
        plugin: type[Device] = pkgutil.resolve_name(BUILT_IN[name])
    except ImportError as error:
        raise Unavailable(f"{name} cannot be loaded: {error}") from error
    return plugin(int(index or 0))
