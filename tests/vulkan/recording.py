"""Capabilities of devices, kept in recorded/. Run this file to print those of vulkan:0."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from xconform.devices.vulkan.capabilities import Capabilities
from xconform.devices.vulkan.device import VulkanDevice


@dataclass
class Recording:
    source: str
    capabilities: Capabilities


def recorded(name):
    text = (Path(__file__).parent / "recorded" / f"{name}.json").read_bytes()
    return msgspec.json.decode(text, type=Recording).capabilities


if __name__ == "__main__":
    device = VulkanDevice()
    recording = Recording(f"Read off the device, with {device.facts.driver}.", device.capabilities)
    print(msgspec.json.format(msgspec.json.encode(recording, order="deterministic")).decode())
    device.close()
