"""From the text of `--kernel=FILE.py:NAME` to a kernel."""

from __future__ import annotations

import inspect
from pathlib import Path

from xconform.devices.device import Device
from xconform.devices.files import LoadError, describe, load_object
from xconform.kernels import Kernel


class WrongDevice(LoadError):
    """The kernel is sound, but not made for this device."""


def load_kernel(device: Device, text: str) -> Kernel:
    """Raises `LoadError`. Nothing is launched yet."""
    source = load_object(text)
    file, _, name = (part.strip() for part in text.rpartition(":"))
    path = Path(file).expanduser().resolve()
    if isinstance(source, Kernel):
        kernel = source
    elif inspect.isclass(source) and issubclass(source, Kernel):
        kernel = _made(source, device, text)
    elif hasattr(device, "place"):
        from xconform.devices.user_function import UserFunction  # Vulkan never imports torch

        kernel = UserFunction(device, source, path, name)  # type: ignore[arg-type]
    else:
        raise WrongDevice(
            f"{text} is not a Kernel, and {device.type} has no torch tensors to call it with"
        )
    kernel.name, kernel.origin = f"{path.name}:{name}", "user"
    return kernel


def _made(kind: type[Kernel], device: Device, text: str) -> Kernel:
    try:
        return kind(*[device][: len(inspect.signature(kind).parameters)])
    except Exception as error:
        raise WrongDevice(f"{text} cannot be made for {device.type}: {describe(error)}") from error
