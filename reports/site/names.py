"""The names that people use for devices, drivers and dtypes. Ids and links do not use them."""

import re
from collections.abc import Iterable

from xconform.reports.model.results import DTYPES, DeviceRecord
from xconform.reports.site.runs import in_order
from xconform.reports.site.text import clip

_APIS = {
    "vulkan": "Vulkan",
    "onnxruntime": "ONNX Runtime",
    "executorch": "ExecuTorch",
    "ggml": "ggml",
    "mlx": "MLX",
}
_CLUTTER = re.compile(r"\((R|TM|tm)\)| CPU @ [\d.]+ ?GHz| \d+-Core Processor| Processor$")
_FAMILIES = {
    "32 and 64 bits": r"t?f(32|64)",
    "16 bits": r"b?f16",
    "fp8": r"e\dm\d[a-z]*",
    "integer": r"[iu]\d+|w\d+a\d+",
    "other weights": r"nf4|lut4|q\d_k|sparse24|custom",
    "block-scaled": r".*-block|(mx|nv).*",
    "complex": r"c\d+",
    "other dtypes": r"(?s).*",
}


def of_device(device: DeviceRecord) -> str:
    if device.name.startswith("llvmpipe") and (mesa := re.search(r"Mesa (\d+)", device.driver)):
        return clip(f"lavapipe {mesa[1]}", 100)
    return clip(_CLUTTER.sub("", device.name), 100) or "unnamed"


def of_driver(device: DeviceRecord) -> str:
    mesa = re.search(r"Mesa \S+", device.driver)
    bare = re.fullmatch(r"[\d.]+", device.driver)
    return clip(mesa[0] if mesa else f"driver {bare[0]}" if bare else device.driver, 80)


def uses_torch(backend: str, device: DeviceRecord) -> bool:
    return backend not in _APIS and "torch" in device.versions


def of_api(backend: str, device: DeviceRecord) -> str:
    """What a program calls to get these results."""
    return clip(
        f"PyTorch {backend}" if uses_torch(backend, device) else _APIS.get(backend, backend), 80
    )


def of_software(device: DeviceRecord) -> str:
    """The version that matters most."""
    versions = (f"{name} {number}" for name, number in device.versions.items() if name != "python")
    return clip(next(versions, ""), 60)


def families(dtypes: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {name: [] for name in _FAMILIES}
    for dtype in in_order(sorted(dtypes), DTYPES):
        found[next(n for n, form in _FAMILIES.items() if re.fullmatch(form, dtype))].append(dtype)
    return {name: own for name, own in found.items() if own}
