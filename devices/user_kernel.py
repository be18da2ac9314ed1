"""From the text of `--kernel=FILE.py:NAME` to a kernel."""

import inspect
import os
from pathlib import Path
from typing import Any

from xconform.devices.device import Device
from xconform.devices.files import LoadError, describe, load_object
from xconform.devices.pytorch.user.programs import is_program
from xconform.kernels import Kernel


class WrongDevice(LoadError):
    """The kernel is sound, but not made for this device."""


def load_kernel(device: Device, text: str) -> Kernel:
    """Raises `LoadError`. Nothing is launched yet."""
    source = load_object(text)
    file, _, name = (part.strip() for part in text.rpartition(":"))
    path = Path(os.path.expanduser(file)).resolve()
    if isinstance(source, Kernel):
        kernel = source
    elif inspect.isclass(source) and issubclass(source, Kernel):
        kernel = _made(source, device, text)
    elif hasattr(device, "place"):
        from xconform.devices.pytorch.user.function import (
            UserFunction,  # Vulkan never imports torch
        )

        _check_callable(source, text)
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


def _check_callable(source: Any, text: str) -> None:
    wanted = "name a function that can be called as (a, b), an nn.Module class or a Kernel"
    if is_program(source):
        raise LoadError(f"{text} is a Triton program; name the function that launches it")
    if not callable(source):
        raise LoadError(f"{text} is of type {type(source).__name__}; {wanted}")
    if inspect.isclass(source) and not _binds(source, 0):
        raise LoadError(
            f"{text} cannot be made without arguments; make an instance in the file, and name that"
        )
    entry = getattr(source, "forward", source.__call__ if inspect.isclass(source) else source)
    count = 2 + inspect.isclass(source)
    if not (_binds(entry, count) or _binds(entry, count, scale_a=None, scale_b=None)):
        raise LoadError(f"{text} takes {inspect.signature(entry)}; {wanted}")


def _binds(function: Any, count: int, **options: object) -> bool:
    try:
        inspect.signature(function).bind(*range(count), **options)
    except TypeError:
        return False
    except ValueError:  # torch's own operators have no signature
        pass
    return True
