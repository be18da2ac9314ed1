"""The interface of a device plugin. The names listed here are public."""

from xconform.devices.device import Device, Facts, Unavailable
from xconform.devices.streams import Event, Identity, Stream, Streams, Unsupported

__all__ = [
    "Device",
    "Event",
    "Facts",
    "Identity",
    "Stream",
    "Streams",
    "Unavailable",
    "Unsupported",
]
