from __future__ import annotations

from typing import TYPE_CHECKING

from xconform.kernels import Kernel

if TYPE_CHECKING:
    from xconform.devices.torch_device import TorchDevice


def inductor_kernels(device: TorchDevice) -> list[Kernel]:
    return []
