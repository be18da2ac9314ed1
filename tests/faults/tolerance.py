"""Kernels that keep less precision than they declare."""

from dataclasses import replace
from itertools import count

import numpy as np

from tests.doubles import NumpyKernel, cut
from tests.faults.gemm import fault, misreads, only
from xconform.kernels import Arithmetic


def cuts_inputs(bits, when=lambda problem: True):
    def multiply(self, call, a, b):
        return cut(a, bits) @ cut(b, bits) if when(call.problem) else a @ b

    return {"multiply": multiply, **only(when)}


def sums_blocks_in(dtype, block, when=lambda problem: True):
    def multiply(self, call, a, b):
        if not when(call.problem):
            return a @ b
        total = 0 * (a[..., :1] @ b[..., :1, :])
        for k in range(0, a.shape[-1], block):
            total = (total + a[..., k : k + block] @ b[..., k : k + block, :]).astype(dtype)
        return total.astype(a.dtype)

    return {"multiply": multiply, **only(when)}


def loads(change):
    return {"load": lambda self, call, name: change(NumpyKernel.load(self, call, name), call)}


def stores(change):
    return {"store": lambda self, call, result: NumpyKernel.store(self, call, change(result))}


def block_scaled(x, call):
    """One exponent for the whole operand."""
    step = 2.0 ** np.ceil(np.log2(np.abs(x).max())) * 2.0**-24
    return np.round(x / step) * step


def rounds_twice(self, call, product):
    narrow = call.out.dtype.numpy
    return NumpyKernel.epilogue(self, call, product.astype(narrow).astype(np.float32))


def c_through_f16(self, call, name):
    x = NumpyKernel.load(self, call, name)
    return np.float32(np.float16(x)) if name == "c" else x


def saturates_with_c(self, call, product):
    result = NumpyKernel.epilogue(self, call, product)
    return np.clip(result, -65504, 65504) if call.c else result


def worse_when_warm(self, call, a, b):
    return cut(a, 11) @ b if next(self.__dict__.setdefault(call.a.shape, count())) else a @ b


def declares(**fields):
    return {"arithmetic": lambda self, dtype: replace(Arithmetic.standard(dtype), **fields)}


FAULTS = [
    fault("tolerance.bound.random", "tf32", says="bits of each element", **cuts_inputs(11)),
    fault("tolerance.bound.random", "half-sums", "f16", **sums_blocks_in(np.float16, 64)),
    fault(
        "tolerance.bound.scalars",
        "half-alpha",
        "f16",
        **misreads("problem", lambda p: replace(p, alpha=float(np.float16(p.alpha)))),
    ),
    fault("tolerance.bound.scalars", "rounds-twice", "bf16", epilogue=rounds_twice),
    fault("tolerance.bound.same-sign", "half-sums", "f16", **sums_blocks_in(np.float16, 16)),
    fault("tolerance.bound.correlated", "short-inputs", **cuts_inputs(16)),
    fault("tolerance.bound.mixed-scales", "shared-exponent", **loads(block_scaled)),
    fault(
        "tolerance.normwise",
        "slightly-large",
        says="relative L2",
        multiply=lambda self, call, a, b: a @ b * np.float32(1 + 1e-5 * (call.problem.k > 256)),
    ),
    fault("tolerance.repeatable", "autotunes-to-tf32", says="in run", multiply=worse_when_warm),
    fault(
        "tolerance.probe.input-bits",
        "tf32-when-large",
        says="tf32",
        **cuts_inputs(11, lambda p: min(p.m, p.n, p.k) >= 512),
    ),
    fault("tolerance.probe.input-bits", "one-bit-short", says="only 23 bits", **cuts_inputs(23)),
    fault("tolerance.probe.input-bits", "f64-in-f32", "f64", "only 24 bits", **cuts_inputs(24)),
    fault(
        "tolerance.probe.accumulator",
        "half-partials-when-deep",
        "f16",
        "in the running sum",
        **sums_blocks_in(np.float16, 2048, lambda p: p.k > 4096),
    ),
    fault("tolerance.probe.rounding", "truncates", "bf16", **stores(lambda r: cut(r, 8))),
    fault(
        "tolerance.probe.rounding",
        "ties-away",
        "bf16",
        **stores(lambda r: cut(r * np.float32(1 + 2**-20) + np.copysign(cut(r, 1), r) * 2**-8, 8)),
    ),
    fault(
        "tolerance.range.inputs",
        "through-f16",
        "bf16",
        **loads(lambda x, call: np.float32(np.float16(x))),
    ),
    fault(
        "tolerance.range.results", "saturates", "f16", **stores(lambda r: np.clip(r, -65504, 65504))
    ),
    fault("tolerance.range.inputs", "C-through-f16", "bf16", "with C from", load=c_through_f16),
    fault(
        "tolerance.range.results",
        "saturates-before-alpha",
        "f16",
        multiply=lambda self, call, a, b: (
            np.clip(a @ b, -65504, 65504) if abs(call.problem.alpha) < 1 else a @ b
        ),
    ),
    fault("tolerance.range.results", "saturates-with-C", "f16", epilogue=saturates_with_c),
    fault(
        "tolerance.range.results",
        "half-partials",
        "f16",
        "partial sums|in the running sum",
        **sums_blocks_in(np.float16, 1, lambda p: p.k < 100),
    ),
    fault(
        "tolerance.range.subnormals",
        "flushes-inputs",
        "f16",
        "subnormal inputs",
        **loads(lambda x, call: x * (np.abs(x) >= 2**-14)),
    ),
    fault(
        "tolerance.range.subnormals",
        "flushes-results",
        says="subnormal results",
        **stores(lambda r: r * (np.abs(r) >= 2**-126)),
    ),
    fault(
        "tolerance.declaration",
        "half-accumulator",
        "f16",
        "under the floor",
        **declares(accumulator_bits=11),
    ),
]
