"""Cuts a problem into dispatches within a device's limits on grids, bindings and time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from xconform.devices.vulkan.capabilities import Capabilities
from xconform.devices.vulkan.tiling import Tiling
from xconform.kernels import DType, Layout, Problem
from xconform.kernels.layout import round_up

K, M, N, BATCH = range(4)
_LONGEST = 2**31  # the shaders count in 32 bits, and run up to a tile past the end

# amdgpu and Windows reset a GPU whose submission has run for 2 s. Times are reckoned for the
# slowest of cores, and never measured, so that a problem is always cut in the same way.
LONGEST_SECONDS = 0.5
_CORE_FLOPS, _CORE_FLOPS_F64 = 25e9, 3e9
_SECONDS_A_K = 1.25e-6  # at least, since the loop over K waits 10 us for memory in every 8
_EPILOGUE_TURNS = 8


class Operand(NamedTuple):
    """Offset and strides are in elements. There is a stride for each size of the piece."""

    offset: int
    strides: tuple[int, ...]
    itemsize: int
    packed: bool = False
    """It is a copy, whose runs are filled up to whole packs."""

    def span(self, sizes: tuple[int, ...]) -> int:
        return 1 + sum(max(n - 1, 0) * step for n, step in zip(sizes, self.strides, strict=True))


@dataclass(frozen=True)
class Piece:
    sizes: tuple[int, ...]
    """K, M, N, and one or more batch dimensions, of which a dispatch covers the first."""
    operands: Mapping[str, Operand]
    """Those that are read or written."""

    def grid(self, tiling: Tiling) -> tuple[int, int, int]:
        _, m, n, batches, *_ = self.sizes
        return -(-n // tiling.columns), -(-m // tiling.rows), batches

    def part(self, axis: int, start: int, stop: int) -> Piece:
        moved = {
            name: one._replace(offset=one.offset + start * one.strides[axis])
            for name, one in self.operands.items()
        }
        return Piece((*self.sizes[:axis], stop - start, *self.sizes[axis + 1 :]), moved)


def whole(problem: Problem, layouts: Mapping[str, Layout]) -> Piece:
    batch = problem.batch or (1,)
    longest_first = sorted(range(len(batch)), key=lambda axis: -batch[axis])
    unread = ("a", "b") * (problem.k == 0) + ("c",) * (problem.beta == 0)
    operands = {}
    for name, layout in layouts.items():
        if name not in unread:
            *gaps, row, column = layout.strides_as(len(batch) + 2)
            own = {"a": (column, row, 0), "b": (row, 0, column)}.get(name, (0, row, column))
            strides = (*own, *(gaps[axis] for axis in longest_first))
            operands[name] = Operand(layout.offset, strides, problem.dtype_of(name).itemsize)
    sizes = (problem.k, problem.m, problem.n, *(batch[axis] for axis in longest_first))
    return Piece(sizes, operands)


def alignment(can: Capabilities) -> int:
    """Bytes to which a binding's start is rounded down: enough for the widest vector load too."""
    return max(can.binding_alignment, 32)


def _too_wide(can: Capabilities, operand: Operand, sizes: tuple[int, ...]) -> bool:
    return operand.span(sizes) * operand.itemsize > can.binding_bytes - alignment(can)


def beyond_limits(can: Capabilities, problem: Problem) -> str | None:
    """Why no cut along M, N and the batch brings `problem` within the limits."""
    ends = [
        (layout.offset + layout.span) * problem.dtype_of(name).itemsize
        for name, layout in problem.layouts.items()
    ]
    if max(ends) > can.allocation_bytes:
        return f"an operand must fit one allocation of {can.allocation_bytes} bytes"
    step = max(problem.a.strides[-1], problem.b.strides[-2])
    line = Operand(0, (step,), problem.dtype.itemsize)
    if problem.k > _LONGEST or _too_wide(can, line, (problem.k,)):
        return f"a row of A and a column of B must each lie within {can.binding_bytes} bytes"
    return None


def _turn_seconds(can: Capabilities, tiling: Tiling, dtype: DType) -> float:
    if can.kind == "software":  # it has no watchdog
        return 0
    flops = 2 * tiling.rows * tiling.columns * tiling.depth
    rate = _CORE_FLOPS_F64 if dtype is DType.F64 else _CORE_FLOPS
    return max(flops / rate, tiling.depth * _SECONDS_A_K)


def seconds(can: Capabilities, tiling: Tiling, dtype: DType, piece: Piece) -> float:
    """The longest that its dispatch may take. A workgroup has one core, however many are idle."""
    waves = -(-prod(piece.grid(tiling)) // can.assumed_cores)
    turns = -(-piece.sizes[K] // tiling.depth) + _EPILOGUE_TURNS
    return waves * turns * _turn_seconds(can, tiling, dtype)


def split(can: Capabilities, tiling: Tiling, dtype: DType, piece: Piece) -> Iterator[Piece]:
    """Halve the output, at the edge of a tile where there is one, until each part is one grid."""
    if (axis := _axis_to_cut(can, tiling, dtype, piece)) is None:
        yield piece
        return
    for half in _halves(piece, axis, {M: tiling.rows, N: tiling.columns}.get(axis, 1)):
        yield from split(can, tiling, dtype, half)


def slices(can: Capabilities, tiling: Tiling, dtype: DType, piece: Piece) -> list[Piece]:
    """One of those parts, cut along K if it is still too long."""
    if piece.sizes[K] <= tiling.depth or seconds(can, tiling, dtype, piece) <= LONGEST_SECONDS:
        return [piece]
    halves = _halves(piece, K, tiling.depth)
    return [part for half in halves for part in slices(can, tiling, dtype, half)]


def _halves(piece: Piece, axis: int, tile: int) -> tuple[Piece, Piece]:
    size = piece.sizes[axis]
    middle = round_up(size, 2 * tile) // 2 if size > tile else size // 2
    return piece.part(axis, 0, middle), piece.part(axis, middle, size)


def _axis_to_cut(can: Capabilities, tiling: Tiling, dtype: DType, piece: Piece) -> int | None:
    sizes, grid = piece.sizes, dict(zip((N, M, BATCH), piece.grid(tiling), strict=True))
    for axis in range(BATCH + 1, len(sizes)):
        if sizes[axis] > 1:
            return axis
    for axis, most in zip(grid, can.grid, strict=True):
        if grid[axis] > most or sizes[axis] > _LONGEST:
            return axis
    for operand in piece.operands.values():
        if _too_wide(can, operand, sizes):
            return max((M, N, BATCH), key=lambda i: (sizes[i] - 1) * operand.strides[i])
    if (
        prod(grid.values()) > can.assumed_cores
        and seconds(can, tiling, dtype, piece) > LONGEST_SECONDS
    ):
        return max(grid, key=grid.__getitem__)
    return None
