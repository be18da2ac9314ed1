"""A plugin with a fault in f16, written against the first release. Never edit it."""

import numpy as np

from xconform.devices import Device, Facts
from xconform.kernels import DType, Kernel


class Tiled(Kernel):
    name = "tiled"

    def refuses(self, problem):
        if problem.dtype not in (DType.F32, DType.F16):
            return "it has only f32 and f16"
        if problem.layouts.keys() != {"a", "b", "out"}:
            return "it has no epilogue"
        return "K must be a multiple of 4" if problem.k % 4 else None

    def launch(self, call, stream=None):
        a, b, out = (view.over(view.buffer) for view in (call.a, call.b, call.out))
        with np.errstate(all="ignore"):
            out[...] = a.astype(np.float32) @ b.astype(np.float32)
        if call.problem.dtype_of("a") is DType.F16 and call.problem.m % 16 == 3:
            out[..., -1:, -1:] += 1


class Board(Device):
    type = "board"
    facts = Facts("Board", "1.0", "software", cores=2, memory=2**30, stand_in=True)
    kernel = Tiled()

    def allocate(self, dtype, count):
        return np.empty(count, dtype.numpy)

    def upload(self, buffer, data, start=0):
        buffer[start : start + data.size] = data

    def download(self, buffer, data, start=0):
        data[...] = buffer[start : start + data.size]

    def synchronize(self):
        pass

    def kernels(self):
        return [self.kernel]
