"""The vendors' GEMM libraries as their source has them, computed on the host.

DOUBLE_BUGS names the likely real bugs to switch on, with commas between.
"""

import ctypes
import os
from functools import partial

import numpy as np
import torch

from tests.plugins.rdna3 import wmma

ADDING = ("addmm", "addmm_", "baddbmm", "baddbmm_")
PRODUCTS = ("mm", "bmm", "matmul", "linear", *ADDING, "_int_mm", "_scaled_mm")
BUGS = os.environ.get("DOUBLE_BUGS", "").split(",")


def check(holds, message):
    if not holds:
        raise RuntimeError(message)


def wide(x):
    return x.to(torch.float64 if x.dtype in (torch.float64, torch.int8) else torch.float32)


def tf32(x):
    return (x.contiguous().view(torch.int32) & -(2**13)).view(torch.float32)


class Library:
    """What they share. It keeps clear of the bugs and gaps of torch's own CPU products."""

    allow_tf32 = False

    def plan(self, name, *args, out=None, out_dtype=None, alpha=1, beta=1, bias=None, **_):
        """Check a call of torch.NAME. Returns its result, and the work that fills it."""
        c, (a, b, *more) = (args[0], args[1:]) if name in ADDING else (bias, args)
        if name == "linear":
            b, c, more = b.mT, more[0] if more else None, ()
        out_dtype = out_dtype or (torch.int32 if name == "_int_mm" else a.dtype)
        out = c if name.endswith("_") else out
        shape = shape_of(a, b)
        check(c is None or np.broadcast_shapes(c.shape, shape) == shape, "C does not broadcast")
        self.check(name, a, b, c, out, out_dtype, more)
        result = torch.empty(shape, dtype=out_dtype) if out is None else out
        reduced = self.allow_tf32 and a.dtype is torch.float32 and name != "_scaled_mm"
        return result, partial(self.run, name, a, b, c, result, more, alpha, beta, reduced)

    def check(self, name, a, b, c, out, out_dtype, scales):
        check(a.dtype == b.dtype, f"expected the same dtype, but got {a.dtype} and {b.dtype}")
        if name == "_int_mm":
            check(out is None or out.is_contiguous(), "Expected result to be contiguous.")
        if name == "_scaled_mm":
            check(a.shape[1] % 16 == b.shape[1] % 16 == 0, "must be divisible by 16")

    def run(self, name, a, b, c, out, scales, alpha, beta, reduced):
        total = self.multiply(a, b, reduced)
        for scale in scales:
            total = total * scale
        if c is not None:
            total = self.add(total, wide(c), alpha, beta, inplace=c is out)
        out.copy_(total.to(out.dtype))

    def multiply(self, a, b, reduced):
        a, b = (wide(x).contiguous() for x in (a, b))
        return tf32(a) @ tf32(b) if reduced else a @ b

    def add(self, total, c, alpha, beta, inplace):
        return alpha * total + beta * c if beta else alpha * total


def shape_of(a, b):
    check(a.shape[-1] == b.shape[-min(b.dim(), 2)], "mat1 and mat2 shapes cannot be multiplied")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.dim() > 1 else ()))


class OneDnn(Library):
    """torch on xpu: Blas.cpp and ScaledBlas.cpp in aten/src/ATen/native/mkldnn/xpu."""

    def check(self, name, a, b, c, out, out_dtype, scales):
        # A batched product hands its types to oneDNN, which can widen B.
        promoted = a.dim() == b.dim() == 3 and (a.dtype, b.dtype) == (torch.float32, torch.float16)
        super().check(name, a, a.new_empty(b.shape) if promoted else b, c, out, out_dtype, scales)

    def run(self, name, a, b, c, out, *rest):
        if name == "_scaled_mm" and "scaled-mm-strides" in BUGS:  # `out` goes to oneDNN unchecked
            out = (
                out.as_strided(out.shape, (out.shape[1], 1))
                if out.stride(0) >= out.shape[1]
                else out
            )
        if "unaligned" in BUGS and a.is_contiguous() and a.dtype is torch.float16 and a.numel():
            # detail/Utils.cpp checks the alignment only of operands that are not contiguous.
            a = a.as_strided(a.shape, a.stride(), a.storage_offset() // 2 * 2)
        super().run(name, a, b, c, out, *rest)

    def multiply(self, a, b, reduced):
        total = super().multiply(a, b, reduced)
        # _int_mm goes through quantized_matmul, with a scale in f32.
        return total.float() if a.dtype is torch.int8 and "int-mm-f32" in BUGS else total

    def add(self, total, c, alpha, beta, inplace):
        if inplace or not beta or total.dtype is torch.float64:
            return super().add(total, c, alpha, beta, inplace)
        alpha, beta = np.float32(alpha), np.float32(beta)
        return float(beta) * (float(alpha / beta) * total + c)  # a binary post-op takes no scale


class HipBlas(Library):
    """torch on ROCm: Blas.cpp and ScaledBlas.cpp in aten/src/ATen/native/cuda."""

    def __init__(self, architecture):
        self.architecture = architecture

    def check(self, name, a, b, c, out, out_dtype, scales):
        super().check(name, a, b, c, out, out_dtype, scales)
        if name == "_int_mm":
            check(self.architecture != "gfx1030", "hipBLASLt has no library for this GPU")
            check(a.shape[0] > 16 and all(n and n % 8 == 0 for n in b.shape), "unfit sizes")
            if "int-mm-crash" in BUGS and b.stride(1) == 1 and b.shape[0] >= 1024:
                ctypes.memset(0, 0, 1)  # ROCm/rocm-libraries issue 5205
        if name == "_scaled_mm":
            fnuz = self.architecture == "gfx942"
            check(str(a.dtype).endswith("fnuz") == fnuz, "HIPBLAS_STATUS_NOT_SUPPORTED")
            check(c is None or out_dtype.itemsize == 2, "Bias is not supported")
            if any(scale.numel() != 1 for scale in scales):
                check("e4m3" in str(b.dtype) and out_dtype is torch.bfloat16, "unfit row-wise")

    def plan(self, name, *args, scale_result=None, **options):
        args += (scale_result,) * (scale_result is not None)
        return super().plan(name, *args, **options)

    def run(self, name, a, b, c, out, scales, alpha, beta, reduced):
        if reduced and "tf32-alpha" in BUGS and c is not None and beta and b.stride(-2) == 1:
            alpha = 1  # ROCm/rocm-libraries issue 12226
        super().run(name, a, b, c, out, scales, alpha, beta, reduced)

    def multiply(self, a, b, reduced):
        if reduced and self.architecture == "gfx950":  # hipBLASLt pull request 1806
            (a1, a2), (b1, b2) = (in_two_bf16(x) for x in (a, b))
            return a1 @ b1 + (a1 @ b2 + a2 @ b1)
        if a.itemsize == 2 and self.architecture == "gfx90a":  # torch's notes on numerical accuracy
            a, b = (x * ~(x.abs() < torch.finfo(x.dtype).tiny) for x in (a, b))
        if a.itemsize == 2 and self.architecture == "gfx1100" and min(a.dim(), b.dim()) > 1:
            with np.errstate(all="ignore"):
                return torch.from_numpy(wmma(a.float().numpy(), b.float().numpy()))
        return super().multiply(a, b, reduced)


def in_two_bf16(x):
    high = x.contiguous().bfloat16().float()
    return high, (x - high).bfloat16().float()
