"""A whole operation, as docs/architecture.md tells how to write one, and a kernel for it."""

from dataclasses import dataclass

import numpy as np

from xconform.kernels import Capability, DType, Kernel, Layout, Pace
from xconform.kernels.arrangement import INPUTS, arranged
from xconform.kernels.numbers import factors
from xconform.kernels.operation import Operand, Product


@dataclass(frozen=True)
class Negated(Product):
    """out = -(x @ w): a whole operation."""

    dtype: DType
    out_dtype: DType
    x: Layout
    w: Layout
    out: Layout

    operation = "negated"
    dtypes = (DType.F32,)
    axes = usual_axes = {"x": INPUTS, "w": INPUTS[:2]}  # noqa: RUF012
    k = property(lambda self: self.x.shape[-1])

    @classmethod
    def build(cls, dtype, recipe):
        m, n, k = recipe["size"]
        x, w = arranged(recipe, "x", (m, k)), arranged(recipe, "w", (k, n))
        return cls(dtype, dtype, x, w, Layout.dense(m, n))

    def list_operands(self):
        x, w = Operand(self.x, self.dtype, "mk"), Operand(self.w, self.dtype, "kn")
        return {"x": x, "w": w, "out": Operand(self.out, self.dtype, unread=True)}

    def whole_numbers(self, rng, arithmetic):
        x, w = factors(rng, self.x, self.w, self.dtype, 2**self.dtype.bits)
        return {"x": x, "w": w}

    def formula(self, read, magnitude=False):
        return f"-({read.format('x')} @ {read.format('w')})"


class Negates(Kernel):
    name = "negates"

    def __init__(self, wrong):
        self.wrong = wrong

    def capability_for(self, operation, dtype):
        return Capability(multiples=(1, 1, 4)) if operation == "negated" else None

    def pace(self, dtype):
        return Pace(gflops=1, launch=0.02)

    def launch(self, call, stream=None):
        x, w, out = (view.over(view.buffer) for view in (call.x, call.w, call.out))
        with np.errstate(all="ignore"):
            out[...] = self.wrong(call.problem) - x @ w
