"""How the shaders reach A and B: by vector loads, after packing, or element by element."""

import struct
from dataclasses import dataclass

from xconform.devices.vulkan.capabilities import Capabilities
from xconform.devices.vulkan.memory import Buffer
from xconform.devices.vulkan.pipelines import Binding
from xconform.devices.vulkan.splitting import BATCH, K, M, N, Operand, Piece, alignment
from xconform.devices.vulkan.tiling import Tiling
from xconform.kernels.layout import round_up

LINES = {"a": M, "b": N}
PACKING_THREADS = 128


def bind(can: Capabilities, buffer: Buffer, piece: Piece, name: str) -> tuple[Binding, int]:
    """The range of `buffer` that `piece` touches, and the operand's offset in it."""
    operand, block = piece.operands[name], buffer.block
    start = operand.offset * operand.itemsize
    lead = start % alignment(can)
    size = buffer.size if operand.packed else lead + operand.span(piece.sizes) * operand.itemsize
    return Binding(block.handle, block.offset + start - lead, size), lead // operand.itemsize


def words(operand: Operand, *axes: int) -> list[int]:
    """Only the stride of a dimension that was cut down to 1 can be past 32 bits."""
    return [operand.strides[axis] % 2**32 for axis in axes]


def _axes_for(tile: Tiling, name: str) -> tuple[int, ...]:
    """Those along which the tile takes packs of an operand."""
    return (K,) if name == "a" and tile.needs_a_along_k else (K, LINES[name])


def vector_axis(tile: Tiling, piece: Piece, name: str, width: int) -> int | None:
    """The axis along which an operand lies in whole, aligned packs of `width`, if there is one."""
    if (operand := piece.operands.get(name)) is None:
        return None
    axis = K if operand.strides[K] == 1 else LINES[name]
    if axis not in _axes_for(tile, name):
        return None
    others = (step for other, step in enumerate(operand.strides) if other != axis)
    whole = not any(n % width for n in (operand.offset, piece.sizes[axis], *others))
    across = LINES[name] if axis == K else K
    if tile.shared_by_workgroup and operand.strides[across] < piece.sizes[axis]:
        return None  # the runs of a tensor layout must not overlap
    return axis if operand.packed or (whole and operand.strides[axis] == 1) else None


@dataclass(frozen=True)
class Packing:
    """The copy of an operand that pack.comp makes. Runs follow the shorter stride if they may."""

    tile: Tiling
    piece: Piece
    name: str
    width: int

    @property
    def _source(self) -> Operand:
        return self.piece.operands[self.name]

    @property
    def _axes(self) -> tuple[int, int]:
        """Along a run, and across runs."""
        along = min(_axes_for(self.tile, self.name), key=lambda axis: self._source.strides[axis])
        return along, LINES[self.name] if along == K else K

    @property
    def _shape(self) -> tuple[int, int, int]:
        """Matrices, runs in each, and elements in each of those."""
        along, across = (self.piece.sizes[axis] for axis in self._axes)
        matrices = self.piece.sizes[BATCH] if self._source.strides[BATCH] else 1
        return matrices, across, round_up(along, self.width)

    @property
    def size(self) -> int:
        """In bytes."""
        matrices, runs, pitch = self._shape
        return matrices * runs * pitch * self._source.itemsize

    @property
    def grid(self) -> tuple[int, int, int]:
        matrices, runs, pitch = self._shape
        return -(-runs * pitch // (self.width * PACKING_THREADS)), 1, matrices

    @property
    def target(self) -> Operand:
        (along, across), (matrices, runs, pitch) = self._axes, self._shape
        steps = {along: 1, across: pitch, BATCH: runs * pitch * (matrices > 1)}
        strides = tuple(steps.get(axis, 0) for axis in range(len(self.piece.sizes)))
        return Operand(0, strides, self._source.itemsize, packed=True)

    def fits(self, can: Capabilities) -> bool:
        most = min(can.binding_bytes, can.allocation_bytes)
        return self.size <= most and self.grid[0] <= can.grid[0]

    def push(self, offset: int) -> bytes:
        along, across = self._axes
        strides, sizes = words(self._source, BATCH, across, along), self.piece.sizes
        return struct.pack("6I", offset, *strides, sizes[across], sizes[along])
