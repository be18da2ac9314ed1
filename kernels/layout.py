"""Where the elements of an operand lie in a flat buffer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any

import numpy as np

from xconform.kernels.dtypes import Array, DType


@dataclass(frozen=True)
class Layout:
    """Shape, strides and offset, all in elements. Strides are never negative.

    An offset of 0 is aligned as well as the device aligns its own allocations.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    @lru_cache(4096)
    def dense(*shape: int) -> Layout:
        """Row-major with no gaps."""
        steps = accumulate([size or 1 for size in shape[:0:-1]], mul, initial=1)
        return Layout(shape, tuple(steps)[::-1][: len(shape)])

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def extent(self) -> int:
        """The elements that checking it takes: gaps count, and so do repeats of an expanded one."""
        return max(self.span, self.size)

    @property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        shape, strides = self.shape, self.strides
        return 0 if 0 in shape else 1 + sum(map(mul, shape, strides)) - sum(strides)

    @property
    def is_dense(self) -> bool:
        """Whether the strides are exactly those of a fresh row-major array."""
        return self.strides == Layout.dense(*self.shape).strides

    @property
    def overlaps(self) -> bool:
        """Whether elements of one matrix share memory."""
        (short, inner), (long, outer) = sorted(zip(self.strides[-2:], self.shape[-2:], strict=True))
        return (inner > 1 and short == 0) or (outer > 1 and long <= short * (inner - 1))

    def transposed(self) -> Layout:
        """The same elements with the last two dimensions swapped."""
        (*batch, rows, columns), (*gaps, down, across) = self.shape, self.strides
        return Layout((*batch, columns, rows), (*gaps, across, down), self.offset)

    def strides_as(self, rank: int) -> tuple[int, ...]:
        """Strides for indexing with `rank` indices, 0 wherever the operand is broadcast.

        `strides_as(3)` gives a kernel the batch, row and column stride of any operand.
        """
        own = (0 if n == 1 else step for n, step in zip(self.shape, self.strides, strict=True))
        return (0,) * (rank - len(self.shape)) + tuple(own)

    def over(self, flat: Array) -> Array:
        """This layout as a NumPy view of a flat host array."""
        strides = [step * flat.itemsize for step in self.strides]
        start = 0 if 0 in self.shape else self.offset * flat.itemsize
        return np.ndarray(self.shape, flat.dtype, flat.view(np.uint8), start, strides)

    def shaped(self, flat: Array) -> Array:
        """`size` elements in this shape, by column if it is, which makes copying them in quick."""
        if len(self.shape) > 1 and self.strides[-2] < self.strides[-1]:
            return flat.reshape(self.transposed().shape).swapaxes(-1, -2)
        return flat.reshape(self.shape)

    def traits(self) -> list[str]:
        """In words, how this differs from an aligned row-major array."""
        found = []
        if not self.is_dense:
            by_column = len(self.shape) > 1 and self.transposed().is_dense
            found.append("column-major" if by_column else f"strides {self.strides}")
        if self.offset:
            found.append(f"offset by {self.offset}")
        return found


@dataclass(frozen=True, kw_only=True)
class View(Layout):
    """An operand on a device: a layout in one of the buffers that `Device.allocate` returns."""

    buffer: Any
    dtype: DType


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
