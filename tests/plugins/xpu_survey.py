"""Prints, as JSON, what the xpu plugin makes of the double's two GPUs."""

import json
import os
from dataclasses import asdict

from tests.plugins import xpu_double  # noqa: F401
from xconform.conformance.engine.space.fitting import fit
from xconform.devices import Unavailable, Unsupported, registry
from xconform.kernels.dtypes import INPUTS, DType
from xconform.kernels.operations import BlockScaled


def takes(device, dtype):
    try:
        return bool(fit(device.native, dtype))
    except Unsupported:
        return False


def about(device):
    return asdict(device.facts) | {"dtypes": [dtype for dtype in INPUTS if takes(device, dtype)]}


first, second = (registry.open_device(f"XPU:{index}") for index in range(2))
found = {"first": about(first), "second": about(second)}
by_line = fit(first.native, DType.E4M3_BLOCK, BlockScaled)
found["rows with blocks of 1x128"] = [
    m for m in (1, 2) if by_line.takes({"size": (m, 128, 256), "lines": (1, 1)})
]

os.environ["PYTORCH_ENABLE_XPU_FALLBACK"] = "1"
try:
    registry.open_device("xpu")
except Unavailable as error:
    found["with fallback"] = str(error)
print(json.dumps(found))
