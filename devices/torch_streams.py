"""The public path of `TorchStreams`."""

from xconform.devices.pytorch.streams import TorchStreams as TorchStreams
