"""Puts operands flush against unmapped memory, where a stray access ends the process.

NaN around an input shows a stray read only if its value is used. This shows one that is discarded.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from xconform.conformance.engine.space.axes import MemoryKind
from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.devices import Device
from xconform.devices.fences import GRANULE
from xconform.kernels import DType, View
from xconform.kernels.layout import round_up
from xconform.kernels.operation import OUTPUT, Values

_ALIGNMENT = 64  # bytes, which a kernel that takes no offsets may count on


def launch_at_fence(device: Device, fit: Fit, line: Line, values: Values) -> None:
    """Only a sandbox may call this. It looks at no result."""
    views, product = {}, line.product
    for name, (layout, dtype, _, _, in_output, _) in product.operands.items():
        if in_output:
            continue
        count = round_up(layout.span * dtype.itemsize + GRANULE, GRANULE) // dtype.itemsize
        if line.fenced not in ("", name):
            start = GRANULE // 2 // dtype.itemsize
        elif line.memory is MemoryKind.FENCE_BEFORE:
            start = 0
        elif _takes_offsets(fit, line, name):
            start = count - layout.span
        else:
            start = count - round_up(layout.span, _ALIGNMENT // dtype.itemsize)
        buffer = _buffer(device, name, dtype, count)
        flat = np.zeros(layout.span, dtype.numpy)
        replace(layout, offset=0).over(flat)[...] = values.get(name, np.zeros((), dtype.numpy))
        if flat.size:
            device.upload(buffer, flat, start)
        views[name] = View(layout.shape, layout.strides, start, buffer=buffer, dtype=dtype)
    inside = {name: views[OUTPUT] for name in product.operands if name not in views}
    for variant in fit.variants(line):
        call = product.call(views | inside)
        call.variant = variant
        fit.kernel.launch(call)
    device.synchronize()


def _takes_offsets(fit: Fit, line: Line, name: str) -> bool:
    """An allocated result, and an operand with no axis for it, are always aligned."""
    axis = f"{name}.offset"
    if line.recipe is None or axis not in fit.operation.axes:
        return False
    shifted = fit.takes({**line.recipe, axis: 1})
    is_users_result = name == OUTPUT and fit.kernel.origin == "user"
    return bool(shifted and shifted.layouts[name].offset) and not is_users_result


@cache
def _buffer(device: Device, name: str, dtype: DType, count: int) -> Any:
    return device.allocate_fenced(dtype, count)


def require_fences(device: Device) -> None:
    """Raises `Unsupported` for a device that has none."""
    _buffer(device, "", DType.F32, GRANULE // 4)
