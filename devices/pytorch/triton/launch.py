"""Chooses a portable Triton kernel and its tiles for a call. This imports Triton."""

import threading
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl
from triton import cdiv

from xconform.devices.pytorch.triton import families, routed
from xconform.devices.pytorch.triton.launches import Launch
from xconform.devices.pytorch.triton.operands import Operands, packed, rows_aligned
from xconform.devices.pytorch.triton.trial import precision_of
from xconform.kernels import DType
from xconform.kernels.reference.triton.portable import aligned, gemm, general

_ACCUMULATORS = {DType.F64: tl.float64, DType.I8: tl.int32}
_INTERPRETER = threading.Lock()  # it keeps the running program's number in a global


class Tiles(NamedTuple):
    m: int
    n: int
    k: int
    warps: int = 4
    stages: int = 2
    sharing: int = 1
    """Programs on one core."""

    def count(self, operands: Operands) -> int:
        m, n, _ = operands.sizes
        return operands.batches * -(-m // self.m) * -(-n // self.n)

    def shared_bytes(self, dtype: DType) -> int:
        return self.stages * (self.m + self.n) * self.k * dtype.itemsize


def is_large(operands: Operands) -> bool:
    """Whether the product is worth packing for, and a binary of its own."""
    if operands.dtype.is_fp8 and operands.out.dtype is not torch.bfloat16:
        return False  # each of fp8's other outputs would cost seconds of compiling
    return is_large_size(operands.sizes, operands.batches)


def is_large_size(sizes: tuple[int, int, int], batches: int = 1) -> bool:
    return min(sizes) >= 64 and batches * prod(sizes) >= 2**27


def interpret(operands: Operands, cores: int) -> None:
    # The interpreter checks each int32 operation for overflow, which doubles its time.
    with _INTERPRETER, np.errstate(all="ignore"):
        _portable(_interpreted(gemm), operands, Tiles(128, 128, 128), cores, wide=True).run()


def interpret_family(call: Any) -> None:
    with _INTERPRETER, np.errstate(all="ignore"):
        if call.problem.operation == "routed":
            routed.run(call, _interpreted, routed.INTERPRETED)
        else:
            families.launch(call, _interpreted, tile=128, cores=1).run()


@cache
def _interpreted(function: Any) -> Any:
    """Made by hand: TRITON_INTERPRET would also change every other kernel in the process."""
    from triton.runtime.interpreter import InterpretedFunction

    return InterpretedFunction(function)


def portable(operands: Operands, cores: int, shared_bytes: int) -> Launch:
    """Tiles take at most `shared_bytes` of a core's own memory."""
    dtype, a, b = operands.dtype, operands.a, operands.b
    # Ascend's cube cores load a tile as if its inner stride were 1 (AscendNPU-IR, nd2nz.cpp).
    if not is_large(operands) and a.device.type != "npu":
        return _portable(general, operands, Tiles(64, 64, 32, stages=1), cores)
    _, n, k = (cdiv(side, 16) * 16 for side in operands.sizes)
    if a.shape[3] != k or not rows_aligned(a, 16):
        a = packed(a, a.shape[2], k)
    if b.shape[2:] != (k, n) or not rows_aligned(b, 16):
        b = packed(b, k, n)
    width, depth = 64 if dtype is DType.F64 else 128, max(64 // dtype.itemsize, 16)
    tiles = Tiles(128, width, depth, warps=8, stages=3)
    while tiles.shared_bytes(dtype) > shared_bytes and tiles.stages > 1:
        tiles = tiles._replace(stages=tiles.stages - 1)
    return _portable(aligned, replace(operands, a=a, b=b), tiles, cores)


def _portable(
    kernel: Any, operands: Operands, tiles: Tiles, cores: int, wide: bool = False
) -> Launch:
    dtype, a, b, out = operands.dtype, operands.a, operands.b, operands.out
    stacks = (a, b, out, out if operands.c is None else operands.c)
    # Half the range of an int32 leaves room for the lanes past an edge.
    reach = max(max(s.untyped_storage().nbytes() // s.itemsize, s.numel()) for s in stacks)
    arguments = (
        *(argument for stack in stacks for argument in (stack, *stack.stride())),
        *operands.scalars(),
        *out.shape,
        *b.shape[2:],
    )
    options = {
        "BLOCK_M": tiles.m,
        "BLOCK_N": tiles.n,
        "BLOCK_K": tiles.k,
        "ACCUMULATOR": _ACCUMULATORS.get(dtype, tl.float32),
        "PRECISION": precision_of(dtype, a.device),
        "FP8": dtype.is_fp8,
        "INDEX": tl.int64 if wide or reach >= 2**30 else tl.int32,
        "num_warps": tiles.warps,
        "num_stages": tiles.stages,
    }
    return Launch(kernel, (min(cores, tiles.count(operands)), 1, 1), arguments, options)
