from __future__ import annotations

from typing import TYPE_CHECKING

from xconform.devices.streams import Streams

if TYPE_CHECKING:
    from xconform.devices.torch_device import TorchDevice


def torch_streams(device: TorchDevice) -> Streams | None:
    return None
