"""Puts operands flush against unmapped memory, where a stray access ends the process.

NaN around an input shows a stray read only if its value is used. This shows one that is discarded.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.devices import Device
from xconform.devices.fences import GRANULE
from xconform.kernels import DType, View
from xconform.kernels.layout import round_up
from xconform.kernels.operation import OUTPUT

_ALIGNMENT = 64  # bytes, which a kernel that takes no offsets may count on


@dataclass(frozen=True)
class Fence:
    """A check that only a sandbox may run. It looks at no result."""

    end: bool
    """Whether operands end at a fence, or start at one."""
    operand: str = ""
    """The only one that does."""

    @property
    def context(self) -> str:
        name = self.operand.upper() if len(self.operand) == 1 else self.operand or "an operand"
        return f"unmapped memory {'after' if self.end else 'before'} {name}"

    def parts(self, problem: Any) -> list["Fence"]:
        names = (name for name, operand in problem.operands.items() if not operand.in_output)
        return [Fence(self.end, name) for name in names]

    def __call__(self, case: Case, problem: Any, rng: Generator) -> None:
        views, values = {}, problem.whole_numbers(rng, case.fit.arithmetic)
        for name, (layout, dtype, _, _, in_output, _) in problem.operands.items():
            if in_output:
                continue
            count = round_up(layout.span * dtype.itemsize + GRANULE, GRANULE) // dtype.itemsize
            if self.operand not in ("", name):
                start = GRANULE // 2 // dtype.itemsize
            elif start := (count - layout.span) * self.end:
                aligned = not _takes_offsets(case, problem, name)
                start -= aligned * (start % (_ALIGNMENT // dtype.itemsize))
            buffer = _buffer(case.device, name, dtype, count)
            flat = np.zeros(layout.span, dtype.numpy)
            replace(layout, offset=0).over(flat)[...] = values.get(name, np.zeros((), dtype.numpy))
            if flat.size:
                case.device.upload(buffer, flat, start)
            views[name] = View(layout.shape, layout.strides, start, buffer=buffer, dtype=dtype)
        inside = {name: views[OUTPUT] for name in problem.operands if name not in views}
        case.kernel.launch(problem.call(views | inside))
        case.device.synchronize()


def _takes_offsets(case: Case, problem: Any, name: str) -> bool:
    """An allocated result, and an operand with no axis for it, are always aligned."""
    shifted = case.fit.takes({**problem.recipe, f"{name}.offset": 1})
    return bool(shifted and shifted.layouts[name].offset) and (
        name != OUTPUT or case.kernel.origin != "user"
    )


@cache
def _buffer(device: Device, name: str, dtype: DType, count: int) -> Any:
    return device.allocate_fenced(dtype, count)


def require_fences(device: Device) -> None:
    """Raises `Unsupported` for a device that has none."""
    _buffer(device, "", DType.F32, GRANULE // 4)
