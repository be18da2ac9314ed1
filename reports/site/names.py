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


_OTHER_NAMES = {
    "f64": "fp64 float64 double",
    "f32": "fp32 float32 single",
    "tf32": "tensorfloat32 tensorfloat-32",
    "f16": "fp16 float16 half",
    "bf16": "bfloat16 bfloat",
    "i8": "int8 s8",
    "e4m3": "fp8 f8 float8 float8_e4m3fn e4m3fn",
    "e5m2": "fp8 f8 float8 float8_e5m2",
    "e4m3fnuz": "fp8 f8 float8 float8_e4m3fnuz",
    "e5m2fnuz": "fp8 f8 float8 float8_e5m2fnuz",
    "c64": "complex64 cfloat",
    "c128": "complex128 cdouble",
    "w8a16": "int8 q8_0",
    "w8a8": "int8",
    "w4a16": "int4 q4_0",
    "w4a8": "int4",
    "mxfp4": "fp4 float4",
    "nvfp4": "fp4 float4",
    "sparse24": "2:4",
}
SPELLINGS = {
    word: [dtype for dtype, words in _OTHER_NAMES.items() if word in words.split()]
    for word in " ".join(_OTHER_NAMES.values()).split()
}
"""The dtypes that each of the usual spellings stands for."""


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


def of_versions(device: DeviceRecord, first: str = "") -> list[str]:
    """Each library with its version, beginning with one if it is named."""
    packages = sorted(device.versions, key=lambda name: (name != first, name == "python"))
    return [clip(f"{name} {device.versions[name]}", 80) for name in packages[:12]]


def families(dtypes: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {name: [] for name in _FAMILIES}
    for dtype in in_order(sorted(dtypes), DTYPES):
        found[next(n for n, form in _FAMILIES.items() if re.fullmatch(form, dtype))].append(dtype)
    return {name: own for name, own in found.items() if own}
