"""Launches the kernels that are written in Gluon. This imports Gluon."""

from collections.abc import Sequence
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
    pieces: int
    """The buffers of 64x64 through which each group of warps stores."""

    def count(self, m: int, n: int) -> int:
        return cdiv(m, self.m) * cdiv(n, self.n)


_WIDE, _TALL, _SQUARE = Tiles(128, 256, 4, 2), Tiles(256, 128, 3, 4), Tiles(128, 128, 5, 2)
_SQUARE_COST = 0.54
_BAND_ROWS = 2048
_SWIZZLE_BYTES = 128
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
    large_waves, square_waves = (cdiv(x.count(m, n), cores) for x in (large, _SQUARE))
    tiles = large if large_waves <= _SQUARE_COST * square_waves else _SQUARE
    # Matrix instructions take B by row only in the 16-bit types.
    by_column = a.itemsize == 1 or b.stride(0) == 1
    strip = gluon_gemm.STRIP.value
    arguments = (
        _descriptor(a, strip, depth),
        _descriptor(b.T, tiles.n, depth) if by_column else _descriptor(b, depth, tiles.n),
        _descriptor(out, strip, _SWIZZLE_BYTES // out.itemsize),
        *(m, n, k),
        *(argument for x in tables or (out, out) for argument in (x, *x.stride())),
    )
    options: dict[str, Any] = {"BLOCK_M": tiles.m, "BLOCK_N": tiles.n, "B_BY_COLUMN": by_column}
    options |= {"BAND": _BAND_ROWS // tiles.m, "SCALES": scales}
    options |= {"STAGES": tiles.stages, "PIECES": tiles.pieces, "num_warps": 4, "launch_pdl": True}
    # The fewest programs that need no further wave. They were up to 1% faster than one a core.
    programs = cdiv(tiles.count(m, n), cdiv(tiles.count(m, n), cores))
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
