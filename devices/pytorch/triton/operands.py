"""A call as the Triton kernels take it: four-dimensional tensors, packed where that pays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch

from xconform.devices.pytorch.tensors import tensor
from xconform.kernels import Call, DType, View


@dataclass(frozen=True)
class Operands:
    """A, B, C and `out` are (outer, inner, rows, columns), with stride 0 where broadcast."""

    dtype: DType
    a: torch.Tensor
    b: torch.Tensor
    out: torch.Tensor
    c: torch.Tensor | None
    """None when beta is 0, so that nothing in C can reach the result."""
    alpha: float
    beta: float
    scale_a: View | None
    scale_b: View | None
    scale_out: View | None

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.out.shape[2], self.out.shape[3], self.a.shape[3]

    @property
    def batches(self) -> int:
        return self.out.shape[0] * self.out.shape[1]

    def unbatched(self) -> Iterator["Operands"]:
        """Each product of the batch by itself."""
        stacks = {name: getattr(self, name) for name in ("a", "b", "out", "c")}
        for i, j in product(*map(range, self.out.shape[:2])):
            own = {name: x[i, j][None, None] for name, x in stacks.items() if x is not None}
            yield replace(self, **own)

    def scalars(self) -> tuple[object, ...]:
        """The kernels' arguments from `has_c` to `beta`. An absent tensor is never read."""
        scales: tuple[object, ...] = (self.out, 0, self.out, 0, self.out, 0)
        if self.scale_a and self.scale_b:
            scales = (
                *(tensor(self.scale_a), self.scale_a.strides_as(2)[0]),
                *(tensor(self.scale_b), self.scale_b.strides_as(2)[1]),
                *(tensor(self.scale_out or self.scale_a), int(self.scale_out is not None)),
            )
        factors = (self._encoded(self.alpha), self._encoded(self.beta or 1))
        return (int(self.c is not None), *scales, *factors)

    def _encoded(self, factor: float) -> float:
        if self.dtype is DType.F64:
            return int(np.float64(factor).view(np.int64))
        return int(factor) if self.dtype.is_integer else float(factor)


def operands_of(call: Call) -> Iterator[Operands]:
    """One for each index of the batch dimensions before the last two: nearly always one in all."""
    problem = call.problem
    batch = (1, 1, *problem.batch)[-max(len(problem.batch), 2) :]
    m, n, k = problem.m, problem.n, problem.k

    def part(view: View, index: tuple[int, ...], rows: int, columns: int) -> torch.Tensor:
        strides = view.strides_as(len(batch) + 2)
        offset = view.offset + sum(i * step for i, step in zip(index, strides, strict=False))
        buffer: torch.Tensor = view.buffer
        return buffer.as_strided((*batch[-2:], rows, columns), strides[-4:], offset)

    for index in product(*map(range, batch[:-2])):
        c = part(call.c, index, m, n) if call.c and problem.beta else None
        a, b, out = (
            part(call.a, index, m, k),
            part(call.b, index, k, n),
            part(call.out, index, m, n),
        )
        scales = (call.scale_a, call.scale_b, call.scale_out)
        operands = Operands(problem.dtype, a, b, out, c, problem.alpha, problem.beta, *scales)
        yield _by_row(_folded(operands))


def _folded(operands: Operands) -> Operands:
    """A batch that shares one B as a single taller product, where the rows are evenly spaced."""
    if operands.batches == 1 or any(operands.b.stride()[:2]) or operands.dtype.is_fp8:
        return operands
    rows = operands.batches * operands.sizes[0]
    try:
        tall = {
            name: stack.view(1, 1, rows, stack.shape[3])
            for name in ("a", "c", "out")
            if (stack := getattr(operands, name)) is not None
        }
    except RuntimeError:  # torch's way to say that the strides allow no such view
        return operands
    return replace(operands, b=operands.b[:1, :1], **tall)


def _by_row(operands: Operands) -> Operands:
    """A column-major output as the row-major output of B' A'."""
    if operands.out.stride(2) != 1 or operands.out.stride(3) <= 1 or operands.dtype.is_fp8:
        return operands
    c = None if operands.c is None else operands.c.mT
    return replace(operands, a=operands.b.mT, b=operands.a.mT, out=operands.out.mT, c=c)


def rows_aligned(stack: torch.Tensor, elements: int) -> bool:
    """Whether it is row-major, with rows that start on 16 bytes and a multiple of `elements`."""
    outer, inner, row, column = stack.stride()
    return (
        column == 1
        and row >= stack.shape[3]
        and not (outer % elements or inner % elements or row % elements or stack.data_ptr() % 16)
    )


def packed(stack: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """A row-major copy, filled up with zeros to `rows` by `columns`.

    The copy comes from torch's allocator on the current stream, which keeps it safe from other
    streams and threads, and inside a graph that is being captured.
    """
    once = stack[tuple(slice(None if step else 1) for step in stack.stride()[:2])]
    height, width = stack.shape[2:]
    copy = once.new_empty((*once.shape[:2], rows, columns))
    copy[..., :height, :width] = once
    if rows > height:
        copy[..., height:, :].zero_()
    if columns > width:
        copy[..., width:].zero_()
    return copy.expand(*stack.shape[:2], rows, columns)
