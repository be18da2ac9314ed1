"""Your own SPIR-V as a kernel.

xconform run --device=vulkan --kernel=examples/spirv/naive.py:Naive
"""

import struct
from dataclasses import replace
from math import ceil
from pathlib import Path

from xconform.kernels import Arithmetic, DType, Kernel, Pace

SHADER = Path(__file__).with_name("naive.spv")


class Naive(Kernel):
    def __init__(self, device):
        self.dispatch = device.dispatch  # only the Vulkan device has one

    def refuses(self, problem):
        if problem.dtype is not DType.F32:
            return "the shader is for f32"
        if problem.batch or problem.c:
            return "the shader has no batch and no epilogue"
        if not all(layout.is_dense for layout in problem.layouts.values()):
            return "the shader takes no strides"
        if max(problem.m, problem.n, problem.k) >= 2**15:
            return "M, N and K must be under 2^15"
        if max(layout.size for layout in problem.layouts.values()) > 2**24:
            return "each operand must fit one binding"
        return None

    def arithmetic(self, dtype):
        # Vulkan promises none of these to a shader that sets no float controls.
        return replace(Arithmetic.standard(dtype), nearest=False, subnormals=False, nonfinite=False)

    def pace(self, dtype):
        return Pace(gflops=0.5, launch=0.002, tile=8)

    def launch(self, call, stream=None):
        problem, views = call.problem, [call.a, call.b, call.out]
        push = struct.pack("6I", problem.m, problem.n, problem.k, *(v.offset for v in views))
        grid = (ceil(problem.n / 8), ceil(problem.m / 8), 1)
        self.dispatch(SHADER, [view.buffer for view in views], push, grid, stream)
