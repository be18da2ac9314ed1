"""The public path of `TorchDevice`."""

from xconform.devices.pytorch.device import TorchDevice as TorchDevice
