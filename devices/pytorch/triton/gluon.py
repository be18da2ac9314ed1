"""Launches the kernels that are written in Gluon. This imports Gluon."""

from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

import torch
from triton import cdiv
from triton.experimental.gluon.language import NVMMASharedLayout
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from xconform.devices.pytorch.triton.descriptors import descriptor
from xconform.devices.pytorch.triton.launches import Launch
from xconform.kernels.operations import Quantized
from xconform.kernels.reference.triton import gluon_gemm, gluon_int4


class Tiles(NamedTuple):
    m: int
    n: int
    stages: int

    def covering(self, m: int, n: int) -> int:
        return ceil(m / self.m) * ceil(n / self.n)


# Each was the fastest of a few on the shapes of benchmarks/reference_kernels.py, on an H200. fp8
# needs a strip's sums twice, and has the registers for that only if its large tile is tall.
_WIDE, _TALL, _SQUARE = Tiles(128, 256, 3), Tiles(256, 128, 3), Tiles(128, 128, 5)
_SQUARE_COST = 0.54  # its time as a share of a large tile's, which measured 0.52 to 0.56 in fp8
_BAND_ROWS = 2048  # neither 1,024 nor 4,096 was faster
_SWIZZLE_BYTES = 128  # the widest that there is, and the depth of a step along K
# Of six tilings, this was the fastest for one row of 4096x4096, and ahead of torch on five shapes.
_INT4_OPTIONS = {"BLOCK_M": 8, "BLOCK_N": 16, "num_warps": 16, "launch_pdl": True}


def gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    cores: int,
    scales: str = "none",
    tables: Sequence[torch.Tensor] = (),
) -> Launch:
    """`tables` are the scales of A and of B, each with a row for a line and a column for a step."""
    (m, n), k, depth = out.shape, a.shape[1], _SWIZZLE_BYTES // a.itemsize
    large = _WIDE if a.itemsize == 2 else _TALL
    large_waves, square_waves = (cdiv(x.covering(m, n), cores) for x in (large, _SQUARE))
    tiles = large if large_waves <= _SQUARE_COST * square_waves else _SQUARE
    # Matrix instructions take B by row only in the 16-bit types.
    by_column = a.itemsize == 1 or b.stride(0) == 1
    strip = gluon_gemm.STRIP.value
    arguments = (
        _descriptor(a, strip, depth),
        _descriptor(b.T, tiles.n, depth) if by_column else _descriptor(b, depth, tiles.n),
        _descriptor(out, strip, tiles.n),
        *(m, n, k),
        *(argument for x in tables or (out, out) for argument in (x, *x.stride())),
    )
    options: dict[str, Any] = {"BLOCK_M": tiles.m, "BLOCK_N": tiles.n, "B_BY_COLUMN": by_column}
    options |= {"BAND": _BAND_ROWS // tiles.m, "SCALES": scales}
    options |= {"STAGES": tiles.stages, "num_warps": 4, "launch_pdl": True}
    # The fewest programs that need no further wave. They were up to 2% faster than one a core.
    programs = cdiv(tiles.covering(m, n), cdiv(tiles.covering(m, n), cores))
    return Launch(gluon_gemm.gemm, (programs, 1, 1), arguments, options)


def _descriptor(matrix: torch.Tensor, rows: int, columns: int) -> Any:
    plain = descriptor(matrix, rows, columns)
    layout = NVMMASharedLayout(_SWIZZLE_BYTES, 8 * matrix.itemsize)
    return TensorDescriptor(plain.base, plain.shape, plain.strides, plain.block_shape, layout)


def int4(problem: Quantized, inputs: Sequence[torch.Tensor], out: torch.Tensor) -> Launch:
    """`inputs` are A, the codes, the scales, and the zero points or any other finite numbers."""
    m, n, k = problem.size
    arguments = [argument for x in inputs for argument in (x, x.stride(0))]
    kinds = (int(problem.zero_points == kind) for kind in ("added", "subtracted"))
    arguments += [out, m, n, k // 128, (problem.group or k) // 128, *kinds]
    grid = cdiv(n, _INT4_OPTIONS["BLOCK_N"]), cdiv(m, _INT4_OPTIONS["BLOCK_M"]), 1
    return Launch(gluon_int4.int4, grid, arguments, _INT4_OPTIONS)
