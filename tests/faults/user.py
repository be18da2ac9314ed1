"""Faults of compiled kernels, and faults that only a model's own shapes meet."""

from dataclasses import replace

import numpy as np

from tests.doubles import NumpyDevice, NumpyKernel
from tests.faults import Fault
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line
from xconform.devices.pytorch.inductor.compiled import structure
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


class Dynamic(NumpyKernel):
    """One graph serves all sizes."""

    def pace(self, dtype):
        return replace(super().pace(dtype), compile=8, dynamic=True)

    def graph(self, problem, variant):
        return variant, problem.form, tuple(problem.traits), structure(problem)


class WrongAtALaterSize(Dynamic):
    def multiply(self, call, a, b):
        return a @ b + (call.problem.m > 512 and call.problem.m % 16 == 1)


class GridEndsAt65535(Dynamic):
    def multiply(self, call, a, b):
        return (a @ b) * (call.problem.batches < 2**16)


class ThirdCandidateDropsTail(Dynamic):
    def compiled_variants(self, operation, dtype):
        return {f"candidate-{number}": {"sizes": ["K >= 17"]} for number in range(4)}

    def multiply(self, call, a, b):
        kept = call.problem.k // 16 * 16 if call.variant == "candidate-2" else None
        return a[..., :kept] @ b[..., :kept, :]


class BakesInItsSecondAlpha(NumpyKernel):
    def epilogue(self, call, product):
        problem, seen = call.problem, vars(self).setdefault("seen", {})
        alphas = seen.setdefault((problem.a, problem.b, problem.c), [])
        alphas += [] if problem.alpha in alphas else [problem.alpha]
        baked = replace(problem, alpha=alphas[1]) if problem.alpha in alphas[2:] else problem
        return super().epilogue(replace(call, problem=baked), product)


class Tuned(NumpyKernel):
    """Its third algorithm is wrong for a long K that is one over whole tiles."""

    def spoils(self, problem):
        return problem.k > 64 and problem.k % 32 == 1

    def variants(self, problem):
        return ["direct", "tiled", "split"] if problem.k > 64 else ["direct", "tiled"]

    def multiply(self, call, a, b):
        kept = -1 if call.variant == "split" and self.spoils(call.problem) else None
        return a[..., :kept] @ b[..., :kept, :]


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
    fault("gemm.compiled.sweep", WrongAtALaterSize, r"f32 513x"),
    fault("gemm.compiled.sweep", GridEndsAt65535, "batch=65536"),
    fault("gemm.compiled.variants", ThirdCandidateDropsTail, "variant candidate-2"),
    fault("gemm.state.scalars", BakesInItsSecondAlpha, "history=after-other-scalars"),
    fault("gemm.sweep", Tuned, "variant split"),
    fault("gemm.recorded", WrongOnOneLayer, "addmm 7x53x24", settings=RECORDED),
    fault("tolerance.recorded", HalvesOneLayer, "only 11 bits", settings=RECORDED),
]
