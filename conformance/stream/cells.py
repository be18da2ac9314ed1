"""Cells: small matrices that each hold one number, and are copied by a GEMM with the identity.

A GEMM is the only work that every device can queue, so it is both producer and consumer.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from math import lcm
from typing import Any

import numpy as np

from xconform.conformance.engine.space.fitting import Fit, fit
from xconform.devices import Device, Unsupported
from xconform.kernels import Call, DType, Layout, View

OLD, NEW, JUNK = 1.0, 2.0, 3.0


class Cells:
    def __init__(self, device: Device) -> None:
        self.device, self.fit = device, _copier(device)
        self.side = lcm(32, *self.fit.multiples)
        self.problem = self.fit.plain(self.side, self.side, self.side)
        self.identity = self.make(0, self.problem.b)
        device.upload(self.identity.buffer, np.eye(self.side, dtype=self.fit.dtype.numpy).ravel())
        self.new = self.make(NEW)

    def make(self, value: float, layout: Layout | None = None) -> View:
        """A cell, or a matrix of another layout, in a buffer of its own."""
        layout = layout or self.problem.a
        buffer = self.device.allocate(self.fit.dtype, layout.offset + layout.span)
        cell = View(**asdict(layout), buffer=buffer, dtype=self.fit.dtype)
        self.write(cell, value)
        return cell

    def write(self, cell: View, value: float) -> None:
        self.device.upload(cell.buffer, np.full(cell.span, value, cell.dtype.numpy), cell.offset)

    def read(self, cell: View) -> float:
        """What `cell` holds now, without waiting for any stream but the default. NaN if torn."""
        return self.read_row([cell])[0]

    def make_row(self, count: int) -> list[View]:
        """OLD cells in one buffer, for hundreds of them to cost one transfer."""
        cell = self.problem.a
        row = self.make(OLD, Layout.dense(count * cell.span))
        return [
            replace(row, shape=cell.shape, strides=cell.strides, offset=number * cell.span)
            for number in range(count)
        ]

    def read_row(self, row: Sequence[View]) -> list[float]:
        flat = np.empty(len(row) * row[0].span, row[0].dtype.numpy)
        self.device.download(row[0].buffer, flat, row[0].offset)
        cells = flat.astype(np.float64).reshape(len(row), -1)
        return [float(cell[0]) if (cell == cell[0]).all() else np.nan for cell in cells]

    def copy(self, target: View, source: View, stream: Any) -> None:
        call = Call(self.problem, source, self.identity, target)
        self.fit.kernel.launch(call, stream)
        if call.result is not None:
            raise Unsupported(f"{self.fit.kernel.name} does not write to a given output")


def _copier(device: Device) -> Fit:
    """The most trusted kernel whose output can be its next input."""
    for kernel in device.kernels():
        for dtype in (DType.F32, DType.F16, DType.BF16, DType.F64):
            if kernel.origin == "user" or kernel.interpreted or kernel.pace(dtype).compile:
                continue
            try:
                found = fit(kernel, dtype)
            except Unsupported:
                continue
            if found.defaults.keys() <= {"b"}:
                return found
    raise Unsupported("no compiled kernel writes a row-major float product to a given output")
