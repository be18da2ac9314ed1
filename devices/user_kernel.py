"""From the text of `--kernel=FILE.py:NAME`, or a function, to a kernel."""

import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

from xconform.devices.device import Device
from xconform.devices.files import LoadError, describe, located, names_code, unnamed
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


def find_kernel(device: Device, text: str) -> Kernel:
    """As `load_kernel`, but a file that has only one kernel needs no name."""
    if not names_code(text):
        raise LoadError(f"{text!r} is not FILE.py or FILE.py:NAME")
    if not (module := unnamed(text)):
        return load_kernel(device, text)
    file = text.strip().removesuffix(":")
    if not {"Model", "ModelNew"}.isdisjoint(vars(module)) and hasattr(device, "place"):
        from xconform.devices.pytorch.user.kernelbench import TaskKernel

        kernel = TaskKernel(device, module)  # type: ignore[arg-type]
        kernel.name, kernel.origin = f"{Path(file).name}:{kernel.symbol}", "user"
        return kernel
    public = {name: x for name, x in vars(module).items() if callable(x) and name[0] != "_"}
    public = {name: x for name, x in public.items() if not is_program(x)}
    own = {name: x for name, x in public.items() if getattr(x, "__module__", "") == module.__name__}
    chosen = {name: x for name, x in public.items() if declaration_of(x).given} or own
    if len(set(map(id, chosen.values()))) != 1:
        found = ", ".join(chosen) or "no public function"
        raise LoadError(f"{file} defines {found}; name the kernel, as in {file}:NAME")
    return load_kernel(device, f"{file}:{next(iter(chosen))}")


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
