"""Faults that hide: in one kernel of many, beside a tile's edge, or in a value thrown away."""

import ctypes
from dataclasses import replace

import numpy as np

from tests.doubles import NumpyKernel
from tests.faults.gemm import drops_last_term, fault, misreads, only
from xconform.kernels import Pace


def quick(self, dtype):
    return Pace(gflops=80, launch=0.0001)


def swept(name, dtype="f32", **steps):
    return fault("gemm.sweep", name, dtype, pace=quick, **steps)


def layer(name, when):
    return fault("gemm.layers.large", name, pace=quick, **drops_last_term(when))


def loses(scalar, when):
    steps = misreads("problem", lambda p: replace(p, **{scalar: 1.0}) if p.c and when(p) else p)
    return steps | only(when)


def touches(name, end, when=lambda p: True):
    """Reads one byte beside an operand, and throws it away."""

    def validate(self, call):
        view = getattr(call, name)
        if view and when(call.problem):
            first = view.buffer.ctypes.data + view.offset * view.dtype.itemsize
            ctypes.string_at(first + view.span * view.dtype.itemsize if end else first - 1, 1)

    return {"validate": validate}


def tail_runs_into_the_next(name, tile, when=lambda p: True):
    """K is padded to a tile with zeros in one operand only. The other reads its next line."""

    def multiply(self, call, a, b):
        extra, lines = -a.shape[-1] % tile, a if name == "a" else b.swapaxes(-1, -2)
        leak = np.zeros(lines.shape[:-1])
        leak[..., :-1] = (0 * lines[..., 1:, :extra]).sum(-1) if when(call.problem) else 0
        return a @ b + (leak[..., :, None] if name == "a" else leak[..., None, :])

    return {"multiply": multiply}


def half_partials(when):
    def multiply(self, call, a, b):
        if not when(call.problem):
            return a @ b
        parts = np.array_split(np.arange(a.shape[-1]), 4)
        narrow = ((a[..., part] @ b[..., part, :]).astype(call.out.dtype.numpy) for part in parts)
        return sum(part.astype(np.float32) for part in narrow)

    return {"multiply": multiply, **only(when)}


def drops_a_bias(self, call, product):
    problem = call.problem
    return product if problem.vectors and problem.c else NumpyKernel.epilogue(self, call, product)


SWEPT = {
    "one row, a narrow weight": lambda p: p.m == 1 and p.n <= 64 and 2000 < p.k < 9000,
    "one row, a few columns": lambda p: p.m == 1 and 4 <= p.n <= 16 and p.k > 3000,
    "9 to 32 rows, a large weight": lambda p: 9 <= p.m <= 32 and min(p.n, p.k) >= 1024,
    "2 to 8 rows, a large weight": lambda p: 2 <= p.m <= 8 and min(p.n, p.k) >= 1024,
    "long M and N": lambda p: min(p.m, p.n) > 1024,
    "long M and K": lambda p: min(p.m, p.k) > 1024,
    "long N and K": lambda p: min(p.n, p.k) > 1024 and p.m > 4,
    "shared keys": lambda p: p.m == 1 and p.n > 256 and p.b.shape[:2] == (2, 1),
}
EDGES, ACCUMULATOR = "gemm.values.nonfinite-edges", "tolerance.probe.accumulator"

FAULTS = [
    *(swept(name, **drops_last_term(when)) for name, when in SWEPT.items()),
    layer("40 rows", lambda p: 32 < p.m <= 48 and min(p.n, p.k) >= 4096),
    swept("tall, alpha", **loses("alpha", lambda p: p.m > 20_000 and max(p.n, p.k) <= 32)),
    swept("wide, beta", **loses("beta", lambda p: p.n > 10_000 and p.beta)),
    fault(EDGES, "into the row above", **tail_runs_into_the_next("a", 2)),
    fault(EDGES, "large only", "f16", **tail_runs_into_the_next("a", 32, lambda p: p.m > 128)),
    fault(EDGES, "into a column", "bf16", **tail_runs_into_the_next("b", 8, lambda p: p.k > 64)),
    fault(ACCUMULATOR, "one row", "bf16", **half_partials(lambda p: p.m == 1 and p.k >= 4096)),
    fault(ACCUMULATOR, "16 rows", "f16", **half_partials(lambda p: 8 < p.m <= 32 and p.n >= 1024)),
    fault("tolerance.rounded", "four partial sums", "bf16", **half_partials(lambda p: p.m == 4)),
    fault("gemm.call.linear", "bias of a vector", says="linear-of-vectors", epilogue=drops_a_bias),
    fault("gemm.fence", "past A", says="after A", **touches("a", True)),
    fault("gemm.fence", "before B", "f16", says="before B", **touches("b", False)),
    fault("gemm.fence", "K tail", says="after B", **touches("b", True, lambda p: p.k % 16)),
    fault(
        "gemm.fence",
        "past the bias",
        says="after C",
        **touches("c", True, lambda p: p.output != "inplace"),
    ),
]
