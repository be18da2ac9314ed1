"""Faults of compiled kernels, and faults that only a model's own shapes meet."""

from dataclasses import replace

import numpy as np

from tests.doubles import NumpyDevice, NumpyKernel
from tests.faults import Fault
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line
from xconform.kernels.recorded import Gemm, Operand

# A linear layer: its weight is column-major.
LAYER = Gemm("f32", Operand((7, 24), (24, 1)), Operand((24, 53), (1, 24)), Operand((53,), (1,)))
RECORDED = Settings(recorded=(Line(LAYER.problem()),))


class Compiled(NumpyKernel):
    def pace(self, dtype):
        return replace(super().pace(dtype), compile=1)


class DropsTailOfK(Compiled):
    def multiply(self, call, a, b):
        whole = call.problem.k // 32 * 32
        return a[..., :whole] @ b[..., :whole, :]


class DropsBetaOfBias(Compiled):
    def epilogue(self, call, product):
        beta = 1 if len(call.c.shape) == 1 else call.problem.beta
        return call.problem.alpha * product + beta * self.load(call, "c")


class WrongOnOneLayer(NumpyKernel):
    def multiply(self, call, a, b):
        return a @ b + (call.b.strides == (1, 24))


class HalvesOneLayer(NumpyKernel):
    def multiply(self, call, a, b):
        return a @ (b.astype(np.float16) if call.b.strides == (1, 24) else b)


def fault(requirement, kernel, says, **more):
    return Fault(requirement, kernel.__name__, lambda: NumpyDevice(0, kernel()), says=says, **more)


FAULTS = [
    fault("gemm.compiled.template", Compiled, "cannot show which code"),
    fault("gemm.compiled.tails", DropsTailOfK, "261x203x139"),
    fault("gemm.compiled.epilogue", DropsBetaOfBias, "bias=row"),
    fault("gemm.recorded", WrongOnOneLayer, "addmm 7x53x24", settings=RECORDED),
    fault("tolerance.recorded", HalvesOneLayer, "only 11 bits", settings=RECORDED),
]
