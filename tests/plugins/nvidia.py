"""torch on NVIDIA's GPUs, as Blas.cpp, ScaledBlas.cpp and GroupedBlas.cpp of 2.13 check a call."""

import ctypes

import torch
from torch.nn.functional import ScalingType, SwizzleType

from tests.plugins.products import Library, check, in_blocks, int4pack_mm
from xconform.kernels.operations.block_scaled import unswizzled

HALVES = (torch.bfloat16, torch.float16)
BLOCKS = {ScalingType.BlockWise1x32.value: 32, ScalingType.BlockWise1x16.value: 16}


def available(holds, message):
    if not holds:
        raise NotImplementedError(message)


class CuBlas(Library):
    def __init__(self, capability):
        self.capability, self.major = capability, capability[0]

    def check(self, name, a, b, c, out, out_dtype, scales):
        super().check(name, a, b, c, out, out_dtype, scales)
        if (a.dtype, out_dtype) == (torch.bfloat16, torch.float32):
            check(self.major >= 8, "bf16 with a result in f32 needs compute capability 8.0")
        if name == "_int_mm":
            check(a.shape[0] > 16 and all(n and n % 8 == 0 for n in b.shape), "unfit sizes")
        if name == "_scaled_mm":
            check(self.capability >= (8, 9), "_scaled_mm needs compute capability 8.9")
            check(a.dtype is not torch.float8_e5m2, "two matrices in e5m2 are not multiplied")
            check(c is None or out_dtype in HALVES, "no bias with a result in f32")
            by_line = any(scale.numel() != 1 for scale in scales)
            if self.major != 10 or by_line:
                check(a.stride(1) == b.stride(0) == 1, "A must be row-major, and B column-major")
            if by_line and out_dtype not in HALVES:
                raise ValueError("row-wise scales give only bf16 and f16")

    def dense(self, name, *args, scale_result=None, **options):
        if name == "_scaled_mm" and args[2].dim() == 2 and args[2].shape[1] > 1:
            available(False, "blocks of 128 need Hopper")
        args += (scale_result,) * (scale_result is not None)
        return super().dense(name, *args, **options)

    def _scaled_mm_v2(self, a, b, of_a, kind_a, swizzle, of_b, kind_b, _, bias, out_dtype, *rest):
        check(self.capability >= (8, 9), "_scaled_mm needs compute capability 8.9")
        available(kind_a[0] in BLOCKS, "blocks of 128 need Hopper")
        block, is_fp4 = BLOCKS[kind_a[0]], a.dtype is torch.float4_e2m1fn_x2
        is_mxfp4 = is_fp4 and block == 32
        available(self.major == 10 or not is_mxfp4, "mxfp4 needs a B200 or a B300")
        check(self.major >= 10, "CUBLAS_STATUS_NOT_SUPPORTED")
        check(swizzle[0] == SwizzleType.SWIZZLE_32_4_4.value, "scale_a must be swizzled")
        check(a.shape[1] % 16 == b.shape[1] % 16 == 0, "must be divisible by 16")
        blocks = a.shape[1] * (1 + is_fp4) // block
        tables = [torch.empty(lines, blocks) for lines in (len(a), b.shape[1])]
        sums, multiply = in_blocks(a, b, *tables, (1, 1), block, torch.float32)
        out = torch.empty(sums.shape, dtype=out_dtype)

        def work():
            for table, stored in zip(tables, (of_a[0], of_b[0]), strict=True):
                plain = unswizzled(stored.float().numpy())
                table.copy_(torch.from_numpy(plain[: len(table), :blocks].copy()))
            total = multiply()
            for scale in (*of_a[1:], *of_b[1:]):
                total = total * scale
            if is_mxfp4:  # MSLK writes bf16, whatever the result's type
                out.view(torch.bfloat16).view(-1)[: total.numel()].copy_(total.flatten())
            else:
                out.copy_(total)

        return out, work

    def _scaled_grouped_mm(self, a, b, scale_a, scale_b, out_dtype, offs=None):
        check(self.major == 10, "_scaled_grouped_mm needs compute capability 9.0 or 10.0")
        ctypes.memset(0, 0, 1)  # its kernel is built for Hopper alone: pytorch/pytorch PR 188063

    def _convert_weight_to_int4pack(self, q, tiles):
        check(self.major >= 8, "CUDA error: named symbol not found")  # pytorch/ao issue 1110
        check(q.shape[1] % (8 * tiles) == 0, "K must be divisible by the inner tiles")
        return q, lambda: None

    def _weight_int4pack_mm(self, a, q, group, table):
        return int4pack_mm(a, q, group, table, n_tile=8)
