"""Chooses a Triton kernel and its tiles for a call, and launches it. This imports Triton."""

import threading
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl
from triton import cdiv

from xconform.devices.pytorch.triton import families
from xconform.devices.pytorch.triton.operands import Operands, packed, rows_aligned
from xconform.kernels import DType
from xconform.kernels.reference.triton.portable import aligned, gemm, general

_ACCUMULATORS = {DType.F64: tl.float64, DType.I8: tl.int32}
_REDUCED = {"npu": "hf32"}  # Ascend's name for its reduced f32
_HALVES = (DType.F16, DType.BF16)
_INTERPRETER = threading.Lock()  # it keeps the running program's number in a global


class Tiles(NamedTuple):
    m: int
    n: int
    k: int
    warps: int = 4
    stages: int = 2

    def count(self, operands: Operands) -> int:
        m, n, _ = operands.sizes
        return operands.batches * -(-m // self.m) * -(-n // self.n)

    def shared_bytes(self, dtype: DType) -> int:
        return self.stages * (self.m + self.n) * self.k * dtype.itemsize


def is_large(operands: Operands) -> bool:
    """Whether the product is worth packing for, and a binary of its own."""
    m, n, k = operands.sizes
    if operands.dtype.is_fp8 and operands.out.dtype is not torch.bfloat16:
        return False  # each of fp8's other outputs would cost seconds of compiling
    return min(m, n, k) >= 64 and operands.batches * m * n * k >= 2**27


def interpret(operands: Operands, cores: int) -> None:
    # The interpreter checks each int32 operation for overflow, which doubles its time.
    with _INTERPRETER, np.errstate(all="ignore"):
        _portable(_interpreted(gemm), operands, Tiles(128, 128, 128), cores, wide=True)


def interpret_family(call: Any) -> None:
    with _INTERPRETER, np.errstate(all="ignore"):
        families.launch(call, _interpreted, tile=128, cores=1)


@cache
def _interpreted(function: Any) -> Any:
    """Made by hand: TRITON_INTERPRET would also change every other kernel in the process."""
    from triton.runtime.interpreter import InterpretedFunction

    return InterpretedFunction(function)


def portable(operands: Operands, cores: int, shared_bytes: int) -> None:
    """Tiles take at most `shared_bytes` of a core's own memory."""
    dtype, a, b = operands.dtype, operands.a, operands.b
    # Ascend's cube cores load a tile as if its inner stride were 1 (AscendNPU-IR, nd2nz.cpp).
    if not is_large(operands) and a.device.type != "npu":
        _portable(general, operands, Tiles(64, 64, 32, stages=1), cores)
        return
    _, n, k = (cdiv(side, 16) * 16 for side in operands.sizes)
    if a.shape[3] != k or not rows_aligned(a, 16):
        a = packed(a, a.shape[2], k)
    if b.shape[2:] != (k, n) or not rows_aligned(b, 16):
        b = packed(b, k, n)
    width, depth = 64 if dtype is DType.F64 else 128, max(64 // dtype.itemsize, 16)
    tiles = Tiles(128, width, depth, warps=8, stages=3)
    while tiles.shared_bytes(dtype) > shared_bytes and tiles.stages > 1:
        tiles = tiles._replace(stages=tiles.stages - 1)
    _portable(aligned, replace(operands, a=a, b=b), tiles, cores)


def _portable(
    kernel: Any, operands: Operands, tiles: Tiles, cores: int, wide: bool = False
) -> None:
    dtype, a, b, out = operands.dtype, operands.a, operands.b, operands.out
    stacks = (a, b, out, out if operands.c is None else operands.c)
    # Half the range of an int32 leaves room for the lanes past an edge.
    reach = max(max(s.untyped_storage().nbytes() // s.itemsize, s.numel()) for s in stacks)
    kernel[(min(cores, tiles.count(operands)),)](
        *(argument for stack in stacks for argument in (stack, *stack.stride())),
        *operands.scalars(),
        *out.shape,
        *b.shape[2:],
        BLOCK_M=tiles.m,
        BLOCK_N=tiles.n,
        BLOCK_K=tiles.k,
        ACCUMULATOR=_ACCUMULATORS.get(dtype, tl.float32),
        PRECISION=_REDUCED.get(a.device.type, "tf32") if dtype is DType.TF32 else "ieee",
        FP8=dtype.is_fp8,
        INDEX=tl.int64 if wide or reach >= 2**30 else tl.int32,
        num_warps=tiles.warps,
        num_stages=tiles.stages,
        enable_fp_fusion=True,
    )


def suits_descriptors(operands: Operands) -> bool:
    """f32 and f64 have no matrix instruction that reads shared memory, so they gain nothing."""
    return (
        operands.dtype not in (DType.F32, DType.F64)
        and operands.batches == 1
        and operands.out.stride(3) == 1
        and max(operands.sizes) < 2**30
        and is_large(operands)
    )


def with_descriptors(operands: Operands, cores: int, shared_bytes: int) -> None:
    from xconform.kernels.reference.triton import hopper

    dtype, out = operands.dtype, operands.out
    # Matrix instructions take B by row only in the 16-bit types.
    by_column = dtype not in _HALVES or operands.b.stride(2) == 1
    # A descriptor stores whole groups of 16 bytes, which would overrun a ragged row.
    plain = dtype in _HALVES and out.itemsize == 2 and not operands.has_epilogue
    plain = plain and rows_aligned(out, 8) and out.shape[3] % 8 == 0
    tiles = _plain_tiles(operands, cores) if plain else _fused_tiles(dtype)
    while tiles.shared_bytes(dtype) + tiles.m * tiles.n > shared_bytes:
        tiles = tiles._replace(stages=tiles.stages - 1)
    a = _descriptor(operands.a, tiles.m, tiles.k)
    if by_column:
        b = _descriptor(operands.b.mT, tiles.n, tiles.k)
    else:
        b = _descriptor(operands.b, tiles.k, tiles.n)
    rest: tuple[object, ...]
    if plain:
        kernel, rest = hopper.plain, (_descriptor(out, tiles.m, tiles.n // 2),)
    else:
        c = out if operands.c is None else operands.c
        kernel = hopper.fused
        rest = (out, out.stride(2), c, *c.stride()[2:], *operands.scalars())
    kernel[(min(cores, tiles.count(operands)),)](
        a,
        b,
        *rest,
        *operands.sizes,
        BLOCK_N=tiles.n,
        B_BY_COLUMN=by_column,
        BAND=16,
        num_warps=tiles.warps,
        num_stages=tiles.stages,
        enable_fp_fusion=True,
    )


def _plain_tiles(operands: Operands, cores: int) -> Tiles:
    """Wide tiles are about 4% faster, unless they leave more cores idle in the last wave."""
    wide, narrow = Tiles(128, 256, 64, warps=8, stages=3), Tiles(128, 128, 64, warps=4, stages=6)
    wide_waves, narrow_waves = (-(-tiles.count(operands) // cores) for tiles in (wide, narrow))
    return wide if 2 * wide_waves <= 1.04 * narrow_waves else narrow


def _fused_tiles(dtype: DType) -> Tiles:
    return Tiles(128, 256 if dtype in _HALVES else 128, 128 // dtype.itemsize, warps=8, stages=4)


def _descriptor(stack: torch.Tensor, rows: int, columns: int) -> Any:
    """Made on the host and passed by value, so a launch shares no memory with any other."""
    from triton.tools.tensor_descriptor import TensorDescriptor

    height, width = stack.shape[2:]
    if not rows_aligned(stack, 16 // stack.itemsize):
        stack = packed(stack, height, cdiv(width, 64) * 64)
    return TensorDescriptor(stack, [height, width], [stack.stride(2), 1], [rows, columns])
