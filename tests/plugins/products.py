"""The vendors' GEMM libraries as their source has them, computed on the host.

DOUBLE_BUGS names the likely real bugs to switch on, with commas between.
"""

import ctypes
import os
from functools import partial
from itertools import pairwise, starmap

import numpy as np
import torch
from torch.nn.functional import ScalingType, SwizzleType

from tests.plugins.rdna3 import wmma

ADDING = ("addmm", "addmm_", "baddbmm", "baddbmm_")
OTHERS = ("_addmm_activation", "_grouped_mm", "_weight_int8pack_mm", "_weight_int4pack_mm")
OTHERS += ("_convert_weight_to_int4pack", "_weight_int4pack_mm_with_scales_and_zeros")
OTHERS += ("_scaled_mm_v2", "_scaled_grouped_mm", "_scaled_grouped_mm_v2")
OTHERS += ("qlinear_prepack", "qlinear_pointwise")
PRODUCTS = ("mm", "bmm", "matmul", "linear", *ADDING, "_int_mm", "_scaled_mm", *OTHERS)
BUGS = os.environ.get("DOUBLE_BUGS", "").split(",")


def check(holds, message):
    if not holds:
        raise RuntimeError(message)


def wide(x):
    if x.is_complex():
        return x.resolve_conj()
    return x.to(torch.float64 if x.dtype in (torch.float64, torch.int8) else torch.float32)


def tf32(x):
    return (x.contiguous().view(torch.int32) & -(2**13)).view(torch.float32)


class Library:
    """What they share. It keeps clear of the bugs and gaps of torch's own CPU products."""

    allow_tf32 = False

    def plan(self, name, *args, **options):
        """Check a call of torch.NAME. Returns its result, and the work that fills it."""
        if name in OTHERS:
            return getattr(self, name)(*args, **options)
        return self.dense(name, *args, **options)

    def dense(self, name, *args, out=None, out_dtype=None, alpha=1, beta=1, bias=None, **_):
        c, (a, b, *more) = (args[0], args[1:]) if name in ADDING else (bias, args)
        if name == "linear":
            b, c, more = b.t(), more[0] if more else None, ()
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

    def _addmm_activation(self, c, a, b, alpha, beta, use_gelu):
        """The activation is applied to the rounded sum."""
        result, work = self.dense("addmm", c, a, b, alpha=alpha, beta=beta)
        activate = torch.nn.functional.gelu if use_gelu else torch.relu
        return result, lambda: (work(), result.copy_(activate(result.float())))

    def _grouped_mm(self, a, b, offs=None):
        """A loop over mm, as in torch's GroupedMMUtils.h."""
        in_backward = torch._C._current_graph_task_id() != -1  # where torch has a listed bug
        for x in () if in_backward else (a, b):
            unit, step = sorted(x.stride()[-2:])
            aligned = unit == 1 and step * x.itemsize % 16 == x.data_ptr() % 16 == 0
            check(aligned or not x.numel(), "strides should be multiple of 16 bytes")
        if offs is None:
            return self.dense("bmm", a, b)
        count = (len(offs),) * (a.dim() == b.dim())
        out, works = a.new_empty((*count, a.shape[-2], b.shape[-1])), []
        for group, part in enumerate(starmap(slice, pairwise([0, *offs.tolist()]))):
            if count:
                x, y, z = a[:, part], b[part], out[group]
            elif a.dim() == 2:
                x, y, z = a[part], b[group], out[part]
            else:
                x, y, z = a[group], b[:, part], out[:, part]
            works.append(self.dense("mm", x, y, out=z)[1])
        return out, lambda: [work() for work in works]

    def scaled_groups(self, a, b, scale_a, scale_b, out_dtype, offs):
        check(a.stride(-1) == b.stride(-2) == 1, "Expected mat2 to be transposed, and mat1 not")
        check(a.shape[-1] % 16 == b.shape[-1] % 16 == 0, "must be divisible by 16")
        x, y = torch.empty(a.shape), torch.empty(b.mT.shape).mT
        sums, multiply = self._grouped_mm(x, y, offs)
        out = torch.empty_like(sums, dtype=out_dtype)

        def work():
            x.copy_(a), y.copy_(b), multiply()
            rows, columns = (
                t.view(-1, n) for t, n in ((scale_a, a.shape[-2]), (scale_b, b.shape[-1]))
            )
            if a.dim() == b.dim():
                return out.copy_(sums * rows[..., None] * columns[:, None])
            ragged = torch.arange(out.shape[a.dim() - 2])
            group = torch.searchsorted(offs, ragged, right=True).clamp(max=len(offs) - 1)
            if a.dim() == 2:
                return out.copy_(sums * rows.T * columns[group])
            return out.copy_(sums * rows[group].T * columns)

        return out, work if out.numel() else lambda: None

    def _weight_int8pack_mm(self, a, q, scales):
        check(a.stride(1) == 1 and q.is_contiguous(), "expect A and B to be contiguous")
        out = a.new_empty((len(a), len(q)))
        return out, lambda: out.copy_(wide(a) @ q.float().T * wide(scales))


def int4pack_mm(a, q, group, table, n_tile):
    """torch's int4mm.cu, which CUDA and ROCm share."""
    check(a.dtype is torch.bfloat16, "A must be in bf16")
    check(len(q) % n_tile == 0, "unfit N")
    scales, zeros = table[:, None].unbind(-1)
    return four_bits(a, q, group, lambda x: (x - 8) * scales + zeros, high_first=True)


def four_bits(a, packed, group, weights, high_first=False):
    """`weights` makes W, in the type of A, from numbers of shape (groups, group, N)."""
    check(a.is_contiguous(), "expect A to be contiguous")
    check(group % 32 == 0 and a.shape[1] % group == 0, "K must be divisible by the group size")
    out = a.new_empty((len(a), len(packed)))

    def work():
        pair = [packed % 16, packed // 16][:: -1 if high_first else 1]
        numbers = torch.stack(pair, -1).flatten(1).T.unflatten(0, (a.shape[1] // group, group))
        out.copy_(wide(a) @ weights(numbers.float()).flatten(0, 1).to(a.dtype).float())

    return out, work


def in_blocks(a, b, scale_a, scale_b, lines, block, out_dtype):
    """A table has a row for each `lines` rows of A or columns of B, and a column for each block."""
    factors = list(zip((a, b.T), (scale_a, scale_b), lines, strict=True))
    for x, table, share in factors:
        k = x.shape[1] * (2 if x.dtype is torch.float4_e2m1fn_x2 else 1)
        check(x.stride(1) == 1, "mat_a must be row-major, and mat_b column-major")
        check((len(table) * share, table.shape[1] * block) == (len(x), k), "unfit scales")
    out = torch.empty((len(a), b.shape[1]), dtype=out_dtype)

    def scaled(x, table, share):
        if x.dtype is torch.float4_e2m1fn_x2:
            packed, sizes = x.view(torch.uint8), torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
            codes = torch.stack([packed % 16, packed // 16], -1).flatten(1)
            x = torch.cat([sizes, -sizes])[codes.int()]
        return x.float() * table.float().repeat_interleave(share, 0).repeat_interleave(block, 1)

    return out, lambda: out.copy_(scaled(*factors[0]) @ scaled(*factors[1]).T)


def is_by_line(a, b, of_a, of_b):
    """Whether there is one scale for each operand, or for each row of A and column of B."""
    counts = (of_a.numel(), of_b.numel())
    return of_a.dtype is torch.float32 and counts in ((1, 1), (len(a), b.shape[1]))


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
        if inplace or not beta or total.dtype is not torch.float32:
            return super().add(total, c, alpha, beta, inplace)
        alpha, beta = np.float32(alpha), np.float32(beta)
        return float(beta) * (float(alpha / beta) * total + c)  # a binary post-op takes no scale

    def dense(self, name, *args, **options):
        if name != "_scaled_mm" or is_by_line(*args[:4]):
            return super().dense(name, *args, **options)
        a, b, of_a, of_b = args
        check(a.shape[1] % 16 == b.shape[1] % 16 == 0, "must be divisible by 16")
        check(all(x.is_contiguous() or x.T.is_contiguous() for x in args[2:]), "unfit scales")
        block = {torch.float32: 128, torch.float8_e8m0fnu: 32, torch.float8_e4m3fn: 16}[of_a.dtype]
        # The scales of one row fit blocks of 128 x 128 too, which are tried first.
        by_line = block == 128 and of_b.shape[1] == b.shape[1] > 1
        check(not (by_line and len(a) == 1), "oneDNN's blocks must divide their dimension")
        lines = [1 if len(x) == len(table) else 128 for x, table in ((a, of_a), (b.T, of_b.T))]
        return in_blocks(a, b, of_a, of_b.T, lines, block, options["out_dtype"])

    def _scaled_grouped_mm_v2(self, a, b, of_a, kind_a, _, of_b, kind_b, __, offs, *rest):
        """As checked in GroupedBlas.cpp."""
        check((a.dim(), b.dim()) == (2, 3), "Only 2d x 3d with offsets is supported")
        check(kind_a == kind_b == [ScalingType.RowWise.value], "No gemm implementation was found")
        check([x.shape for x in of_a + of_b] == [(len(a),), (len(b), b.shape[2])], "unfit scales")
        return self.scaled_groups(a, b, *of_a, *of_b, torch.bfloat16, offs)

    def _weight_int4pack_mm_with_scales_and_zeros(self, a, q, group, scales, zeros):
        check(a.itemsize == 2, "Unsupported data type for int4 matmul")
        check((q.dtype, zeros.dtype) == (torch.int32, torch.int8), "expect int32 and int8")
        if "int4-scale-strides" in BUGS:  # detail/WoQMatmul.cpp
            scales = scales.as_strided(scales.shape, (len(q), 1))
        packed = q.view(torch.uint8)
        return four_bits(a, packed, group, lambda x: (x - zeros[:, None]) * scales[:, None])

    def qlinear_prepack(self, q, input_shape):
        return q.T, lambda: None

    def qlinear_pointwise(self, a, scale, zero, weight, scales, _, bias, step, out_zero, *rest):
        """As in qlinear.cpp and detail/QMatmul.cpp, which read no zero points of the weight."""
        dtype, activation, _, form = rest
        dtype = dtype if dtype in (torch.float32, torch.bfloat16) else a.dtype
        out = torch.empty((a.numel() // a.shape[1], weight.shape[1]), dtype=dtype)
        gelu = partial(torch.nn.functional.gelu, approximate="none" if form == "none" else "tanh")
        activate = {"none": torch.clone, "relu": torch.relu, "gelu": gelu}[activation]

        def work():
            y = ((wide(a) - zero) @ wide(weight)).float() * (scale * scales.float())
            y = activate(y if bias is None else y + bias.float()) / step + out_zero
            out.copy_(y if dtype.is_floating_point else y.round().clamp(-128, 127))

        return out, work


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
            check(self.architecture in ("gfx942", "gfx950"), "_scaled_mm needs an MI300 or later")
            fnuz = self.architecture == "gfx942"
            check(str(a.dtype).endswith("fnuz") == fnuz, "HIPBLAS_STATUS_NOT_SUPPORTED")
            check(c is None or out_dtype.itemsize == 2, "Bias is not supported")
            if any(scale.numel() != 1 for scale in scales):
                check("e4m3" in str(b.dtype) and out_dtype is torch.bfloat16, "unfit row-wise")

    def dense(self, name, *args, scale_result=None, **options):
        args += (scale_result,) * (scale_result is not None)
        return super().dense(name, *args, **options)

    def _scaled_mm_v2(self, a, b, of_a, kind_a, swizzle, of_b, kind_b, _, bias, out_dtype, *rest):
        check(self.architecture == "gfx950", "Float8_e8m0fnu is only supported on gfx950")
        check(kind_a == kind_b == [ScalingType.BlockWise1x32.value], "not available with ROCm")
        check(swizzle == [SwizzleType.NO_SWIZZLE.value], "scale_a must not be swizzled")
        check(all(x.is_contiguous() for x in of_a + of_b), "unfit scales")
        check(not any(n % 32 for n in a.shape + b.shape), "dimensions must be multiples of 32")
        check(out_dtype.itemsize == 2, "only supports BFloat16 or Half output types")
        return in_blocks(a, b, *of_a, *of_b, (1, 1), 32, out_dtype)

    def _scaled_grouped_mm(self, a, b, scale_a, scale_b, out_dtype, offs=None):
        """As checked in torch's GroupedBlas.cpp."""
        dtypes = {"gfx942": torch.float8_e4m3fnuz, "gfx950": torch.float8_e4m3fn}
        check(self.architecture in dtypes, "_scaled_grouped_mm needs an MI300 or later")
        check(a.dtype is dtypes.get(self.architecture), "Expected mat_a to be the other e4m3")
        check(a.is_contiguous() and b.mT.is_contiguous(), "MSLK takes only contiguous operands")
        return self.scaled_groups(a, b, scale_a, scale_b, out_dtype, offs)

    def _convert_weight_to_int4pack(self, q, tiles):
        """As checked in torch's int4mm.cu."""
        check(self.architecture in ("gfx90a", "gfx942", "gfx950"), "only supported on CDNA2")
        check(q.shape[1] % (8 * tiles) == 0, "K must be divisible by the inner tiles")
        return q, lambda: None

    def _weight_int4pack_mm(self, a, q, group, table):
        return int4pack_mm(a, q, group, table, n_tile=16)

    def run(self, name, a, b, c, out, scales, alpha, beta, reduced):
        if reduced and "tf32-alpha" in BUGS and c is not None and beta and b.stride()[-2:][0] == 1:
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
