"""The device on which release 9e22d2b made the files in this folder. Never edit any of them.

f32 has a fault with a rule, f16 one without, and bf16 one that takes real values to show.
"""

import zlib

import numpy as np

from xconform.devices import Device, Facts
from xconform.kernels import DType, Kernel, Pace


class Tiled(Kernel):
    name = "tiled"

    def pace(self, dtype):
        return Pace(gflops=20, launch=0.004)

    def refuses(self, problem):
        if problem.dtype not in (DType.F32, DType.F16, DType.BF16):
            return "it has only f32, f16 and bf16"
        return None if problem.layouts.keys() == {"a", "b", "out"} else "it has no epilogue"

    def launch(self, call, stream=None):
        a, b, out = (view.over(view.buffer) for view in (call.a, call.b, call.out))
        problem, a = call.problem, a.astype(np.float32)
        with np.errstate(all="ignore"):
            if problem.dtype is DType.BF16:
                a = np.where(a == np.round(a), a, 1.1 * a)
            out[...] = a @ b.astype(np.float32)
        if self.is_wrong(call):
            out[..., -1:, -1:] += 1

    def is_wrong(self, call):
        problem = call.problem
        if problem.dtype is DType.F32:
            return problem.m % 4 == 3 and problem.layouts["a"].strides[-1] > 1
        return problem.dtype is DType.F16 and zlib.crc32(repr(problem.size).encode()) % 5 == 0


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
