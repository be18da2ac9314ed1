"""From the text of `--device` to an open device."""

import os
import pkgutil
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.version import Version

from xconform.devices.device import Device, Unavailable
from xconform.devices.files import LoadError, describe, load_object, names_file
from xconform.devices.vetting import Unfit, vet_capabilities, vet_class, vet_device

ENTRY_POINTS = "xconform.devices"
BUILT_IN = {
    "cpu": "xconform.devices.cpu:CpuDevice",
    "cuda": "xconform.devices.cuda:CudaDevice",
    "xpu": "xconform.devices.xpu:XpuDevice",
    "npu": "xconform.devices.npu:NpuDevice",
    "vulkan": "xconform.devices.vulkan.device:VulkanDevice",
    "onnxruntime": "xconform.devices.runtimes.onnxruntime:OnnxRuntimeDevice",
    "ggml": "xconform.devices.runtimes.ggml:GgmlDevice",
    "executorch": "xconform.devices.runtimes.executorch:ExecuTorchDevice",
    "mlx": "xconform.devices.runtimes.mlx:MlxDevice",
}
# Accelerators that torch has a name for, and that have no plugin of their own here.
OTHER_TORCH_TYPES = ("mps", "mtia", "hpu", "xla")
OLDEST_TORCH = "2.11"
_WITHOUT_TORCH = ("vulkan", "onnxruntime", "ggml", "mlx")
_EXTRAS = {"onnxruntime": ("onnxruntime", "onnx"), "executorch": ("executorch",), "mlx": ("mlx",)}


def names() -> list[str]:
    """The device types that `all` stands for, present or not."""
    return list(dict.fromkeys([*BUILT_IN, *sorted(_installed()), *_other_torch_types()]))


def installed_types() -> list[str]:
    """`names`, and the `type` of each installed plugin, which may differ. It imports them all."""
    types = names()
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        with suppress(Exception, SystemExit):  # a broken plugin matters only to a run that opens it
            types.append(str(entry.load().type))
    return types


def open_device(text: str) -> Device:
    """Open NAME or FILE.py:Class, with an optional :INDEX, or raise `Unavailable`.

    Only that vendor's modules are loaded.
    """
    name, index = _split(text.strip())
    try:
        device = vet_device(vet_class(_plugin(name))(index))
        for kernel in device.kernels():
            # Asking one of the suite's own may start a compiler or a runtime.
            if not type(kernel).__module__.startswith("xconform.devices."):
                vet_capabilities(kernel)
        return device
    except Unavailable:
        raise
    except LoadError as error:
        raise Unavailable(str(error)) from error
    except Unfit as error:
        raise Unavailable(f"{name} is no valid plugin: {error}") from error
    except (Exception, SystemExit) as error:
        folder = Path(os.path.expanduser(name)).resolve().parent if names_file(name) else None
        raise Unavailable(f"{name} cannot be opened: {describe(error, folder)}") from error


def _split(text: str) -> tuple[str, int]:
    name, colon, index = (part.strip() for part in text.rpartition(":"))
    if colon and index.isdecimal() and len(index) < 10:
        return name, int(index)
    if colon and not names_file(text):
        raise Unavailable(f"{text!r} is not NAME:INDEX, such as cuda:1, or FILE.py:Class")
    return text, 0


def _plugin(name: str) -> object:
    if names_file(name):
        return load_object(name)
    key = name.lower()
    if key in BUILT_IN:
        if key not in _WITHOUT_TORCH and (fault := _torch_fault()):
            raise Unavailable(fault)
        if missing := [module for module in _EXTRAS.get(key, ()) if not find_spec(module)]:
            raise Unavailable(
                f"{missing[0]} is not installed: pip install '.[{key}]' in xconform's checkout"
            )
        return pkgutil.resolve_name(BUILT_IN[key])
    if entries := _installed().get(key):
        if len(entries) > 1:
            raise Unfit(f"several packages claim the name: {', '.join(sorted(entries))}")
        return next(iter(entries.values())).load()
    if not _torch_fault():
        from xconform.devices.torch_generic import plugin_for

        if plugin := plugin_for(key):
            return plugin
    hint = "; torch calls AMD's GPUs cuda" if key in ("rocm", "hip") else ""
    raise Unavailable(
        f"unknown device {name!r}; choose from {', '.join(names())}, all or FILE.py:Class{hint}"
    )


def _installed() -> dict[str, dict[str, metadata.EntryPoint]]:
    """The entry points by name, and within a name by target. None of them is loaded."""
    found: dict[str, dict[str, metadata.EntryPoint]] = {}
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        found.setdefault(entry.name.lower(), {})[entry.value] = entry
    found.pop("all", None)
    return found


def _other_torch_types() -> list[str]:
    if _torch_fault():
        return []
    from xconform.devices.torch_generic import built_types

    return built_types()


@cache  # an import of torch that failed halfway must not be tried again
def _torch_fault() -> str | None:
    """Why torch cannot be imported. It loads every installed backend, and fails if one does."""
    try:
        version = str(import_module("torch").__version__)
    except Exception as error:
        cause = describe(error.__cause__ or error)
        if "torch_npu" in str(error):
            return (
                f"torch cannot be imported, because torch-npu does not load ({cause}). It needs "
                "the matching torch and Huawei's CANN toolkit: install that and source its "
                "set_env.sh. For other devices, set TORCH_DEVICE_BACKEND_AUTOLOAD=0"
            )
        if error.__cause__:
            return f"torch cannot be imported: {describe(error)} The cause: {cause}"
        return f"torch cannot be imported ({cause}): see https://pytorch.org/get-started/locally/"
    if Version(version).release < Version(OLDEST_TORCH).release:
        return f"torch {version} is too old: xconform needs {OLDEST_TORCH} or later"
    return None
