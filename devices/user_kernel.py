"""From the text of `--kernel=FILE.py:NAME`, or a function, to a kernel."""

import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

from xconform.devices.device import Device
from xconform.devices.files import LoadError, describe, located
from xconform.devices.pytorch.user.programs import is_program
from xconform.devices.vetting import Unfit, vet_capabilities
from xconform.kernels import Kernel
from xconform.kernels.declaration import Declaration, declaration_line, declaration_of


class WrongDevice(LoadError):
    """The kernel is sound, but not made for this device."""


def load_kernel(device: Device, text: str) -> Kernel:
    """Raises `LoadError`. Nothing is launched yet."""
    module, source = located(text)
    home, colon, name = (part.strip() for part in text.rpartition(":"))
    kernel = kernel_of(device, source, text, module, name)
    kernel.name = Path(home).name + colon + name
    return kernel


def kernel_of(
    device: Device,
    source: Any,
    text: str,
    module: ModuleType | None = None,
    name: str = "",
    declared: Declaration | None = None,
) -> Kernel:
    """`text` is what messages call it."""
    if isinstance(source, Kernel):
        kernel = source
    elif inspect.isclass(source) and issubclass(source, Kernel):
        kernel = _made(source, device, text)
    elif hasattr(device, "place"):
        from xconform.devices.pytorch.user.function import (
            UserFunction,  # Vulkan never imports torch
        )

        declared = declared or declaration_of(source)
        _check_callable(source, text, declared)
        kernel = UserFunction(device, source, declared, module, name)  # type: ignore[arg-type]
    else:
        raise WrongDevice(
            f"{text} is not a Kernel, and {device.type} has no torch tensors to call it with"
        )
    try:
        vet_capabilities(kernel)
    except Unfit as error:
        raise LoadError(f"{text}: {error}") from None
    kernel.name, kernel.origin = text, "user"
    return kernel


def _made(kind: type[Kernel], device: Device, text: str) -> Kernel:
    try:
        return kind(*[device][: len(inspect.signature(kind).parameters)])
    except Exception as error:
        raise WrongDevice(f"{text} cannot be made for {device.type}: {describe(error)}") from error


def _check_callable(source: Any, text: str, declared: Declaration) -> None:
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
    plain = declared.capability_for("dense", declared.dtypes[0]) if declared.dtypes else None
    if plain and not (declared.pack or declared.out):
        if _binds(entry, count) or _binds(entry, count, scale_a=None, scale_b=None):
            return
        if _binds(entry, count + 1):
            wanted += f". If the last is its output, add {declaration_line(out=True)}"
            wanted += "; otherwise give it a default"
        raise LoadError(f"{text} takes {inspect.signature(entry)}; {wanted}")


def _binds(function: Any, count: int, **options: object) -> bool:
    try:
        inspect.signature(function).bind(*range(count), **options)
    except TypeError:
        return False
    except ValueError:  # torch's own operators have no signature
        pass
    return True
