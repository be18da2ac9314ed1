"""Checks a plugin as it is loaded, so that it is told what is wrong before any case runs."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args, get_type_hints

from xconform.devices.device import Device, Facts
from xconform.devices.streams import Streams
from xconform.kernels import DType, Kernel
from xconform.kernels.capability import UnknownWord
from xconform.kernels.dtypes import INPUTS
from xconform.kernels.operation import OPERATIONS

# Names go into case ids and into options, which ignore letter case and split at commas.
_NAME = re.compile(r"[a-z0-9][a-z0-9_.+-]*")
_NAME_RULE = "a name of lower-case letters, digits and _.+-"


class Unfit(Exception):
    """A plugin does not keep to the interface. The message lists all that was found."""


def vet_class(plugin: object) -> type[Device]:
    if not (isinstance(plugin, type) and issubclass(plugin, Device)):
        raise Unfit("it must be a subclass of xconform.devices.Device")
    faults = list(_signature_faults(plugin, Device))
    if missing := sorted(plugin.__abstractmethods__):
        faults.insert(0, f"it must define {', '.join(missing)}")
    if not _accepts(plugin, 1):
        faults.append("its constructor must take the device's index")
    if faults:
        raise Unfit("; ".join(faults))
    return plugin


def vet_device(device: Device) -> Device:
    if faults := [*_own_faults(device), *_facts_faults(device), *_kernel_faults(device)]:
        raise Unfit("; ".join(faults))
    return device


def vet_capabilities(kernel: Kernel) -> None:
    """Raises `Unfit` for a misspelt one. Any other error is left to the cases that meet it."""
    for name, operation in OPERATIONS.items():
        for dtype in operation.dtypes or INPUTS:
            try:
                kernel.capability_for(name, dtype)
            except UnknownWord as error:
                raise Unfit(f"`{type(kernel).__name__}.capability_for`: {error}") from None
            except Exception:
                continue


def _own_faults(device: Device) -> Iterator[str]:
    if not _is_name(getattr(device, "type", None)):
        yield f"`type` must be {_NAME_RULE}"
    if not hasattr(device, "index"):
        yield "its constructor must call super().__init__(index)"
    if isinstance(device.streams, Streams):
        yield from _signature_faults(type(device.streams), Streams)
    elif device.streams is not None:
        yield "`streams` must be None or an instance of xconform.devices.Streams"


def _facts_faults(device: Device) -> Iterator[str]:
    facts = getattr(device, "facts", None)
    if not isinstance(facts, Facts):
        yield "`facts` must be an instance of xconform.devices.Facts"
        return
    kinds = get_args(get_type_hints(Facts)["kind"])
    rules = {
        "name": ("a string", isinstance(facts.name, str)),
        "driver": ("a string", isinstance(facts.driver, str)),
        "kind": (f"one of {', '.join(kinds)}", facts.kind in kinds),
        "cores": ("a positive int", isinstance(facts.cores, int) and facts.cores > 0),
        "memory": ("a positive int", isinstance(facts.memory, int) and facts.memory > 0),
        "matrix_units": ("a tuple of DType", _holds_only(facts.matrix_units, DType)),
        "versions": ("a mapping of strings", _maps_strings(facts.versions)),
        "details": ("a mapping of strings", _maps_strings(facts.details)),
        "stand_in": ("a bool", isinstance(facts.stand_in, bool)),
    }
    for field, (rule, holds) in rules.items():
        if not holds:
            yield f"`facts.{field}` must be {rule}, not {getattr(facts, field)!r}"


def _kernel_faults(device: Device) -> Iterator[str]:
    kernels = device.kernels()
    if not (kernels and _holds_only(kernels, Kernel)):
        yield "`kernels()` must return a list of one or more instances of xconform.kernels.Kernel"
        return
    if list(map(id, kernels)) != list(map(id, device.kernels())):
        yield "`kernels()` must return the same objects at each call"
    names = [getattr(kernel, "name", None) for kernel in kernels]
    for place, (kernel, name) in enumerate(zip(kernels, names, strict=True)):
        if not _is_name(name):
            yield f"`{type(kernel).__name__}.name` must be {_NAME_RULE}"
        elif name in names[:place]:
            yield f"two kernels are called {name}"
        yield from _signature_faults(type(kernel), Kernel)


def _signature_faults(own: type, interface: type) -> Iterator[str]:
    for name, method in vars(interface).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            parameters = list(inspect.signature(method).parameters)
            override = inspect.getattr_static(own, name)
            if inspect.isfunction(override) and not _accepts(override, len(parameters)):
                yield f"`{own.__name__}.{name}` must take ({', '.join(parameters)})"


def _accepts(function: object, count: int) -> bool:
    assert callable(function)
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _is_name(value: object) -> bool:
    return isinstance(value, str) and _NAME.fullmatch(value) is not None


def _holds_only(values: object, kind: type) -> bool:
    return isinstance(values, Sequence) and all(isinstance(value, kind) for value in values)


def _maps_strings(value: object) -> bool:
    return isinstance(value, Mapping) and _holds_only([*value, *value.values()], str)
