"""Reads a user's product, in torch tensors or NumPy arrays, a block at a time in float64."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xconform.conformance.engine.judge.comparing import Epilogue
from xconform.kernels.dtypes import Array, widen

_SIDE = 512  # of a block of the output: 1024 takes four times the memory, and is no faster
_PIECE = 2**19  # elements of an operand that are on the host at once: 4 MiB in float64
_LEAST_PIECES = 4  # along K, so that the partial sums show whether a sum drifts


class Block(NamedTuple):
    batch: tuple[Any, ...]
    """For each batch dimension one index, or an array of them if small products go together."""
    rows: slice
    columns: slice

    def indices(self, within: tuple[Array, ...]) -> Array:
        """The index in the whole output of some of the block's elements, a row for each."""
        *item, rows, columns = within
        batch = [x[item[0]] if item else np.full(len(rows), x) for x in self.batch]
        return np.stack([*batch, rows + self.rows.start, columns + self.columns.start], axis=-1)


@dataclass(frozen=True)
class Gemm:
    """A and B are broadcast to the batch of the output, and the other operands to all of it."""

    out: Any
    a: Any
    b: Any
    others: dict[str, Any]
    """Those of "bias", "scale_a" and "scale_b" that are given."""
    alpha: complex
    beta: complex
    activation: Callable[[Array], Array] | None
    dequantised: str | None

    def blocks(self) -> Iterator[Block]:
        """They cover the output, and each element once."""
        *shape, m, n = self.out.shape
        k, count = self.a.shape[-1], prod(shape)
        together = _SIDE**2 // max(m * n, m * k, k * n, 1)
        batches: Iterator[tuple[Any, ...]] = np.ndindex(*shape)
        if shape and together > 1:
            runs = (np.arange(x, min(x + together, count)) for x in range(0, count, together))
            batches = (np.unravel_index(items, shape) for items in runs)
        for batch in batches:
            for row, column in product(range(0, m, _SIDE), range(0, n, _SIDE)):
                yield Block(batch, slice(row, row + _SIDE), slice(column, column + _SIDE))

    def result(self, block: Block) -> Array:
        return _read(self.out, *block)

    def pieces(self, block: Block) -> Iterator[tuple[Array, Array]]:
        k, side = self.a.shape[-1], min(max(self.out.shape[-2:]), _SIDE)
        step = max(min(_PIECE // side, -(-k // _LEAST_PIECES)), 1)
        for start in range(0, max(k, 1), step):
            part = slice(start, start + step)
            yield (
                _read(self.a, block.batch, block.rows, part),
                _read(self.b, block.batch, part, block.columns),
            )

    def epilogue(self, block: Block) -> Epilogue:
        return self._epilogue({name: _read(x, *block) for name, x in self.others.items()})

    def elements(self, indices: Array) -> tuple[Array, Array, Epilogue]:
        """The row of A, the column of B and the epilogue of each element of `indices`."""
        *batch, rows, columns = indices.T
        a, b = _host(self.a[*batch, rows]), _host(self.b.swapaxes(-1, -2)[*batch, columns])
        others = {name: _host(x[*batch, rows, columns]) for name, x in self.others.items()}
        return a, b, self._epilogue(others)

    def _epilogue(self, others: dict[str, Array]) -> Epilogue:
        scales: list[Any] = [self.alpha, others.get("scale_a", 1.0), others.get("scale_b", 1.0)]
        addend = self.beta * others["bias"] if self.beta and "bias" in others else 0.0
        optional_steps = [self.alpha != 1, self.beta != 1, self.activation is not None]
        return Epilogue(
            factor=prod(scales),
            addend=addend,
            activation=self.activation,
            steps=len(others) + sum(optional_steps),
            operands=len(others),
            gain=prod(np.maximum(abs(x), 1.0) for x in scales),
            dequantised=self.dequantised,
        )


def broadcast(out: Any, a: Any, b: Any, others: dict[str, Any]) -> tuple[Any, Any, Any, Any]:
    """The same operands as `Gemm` holds them: views, in which a vector is a matrix."""
    told = f"a of shape {tuple(a.shape)} and b of shape {tuple(b.shape)}"
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        if b.ndim > 1 and a.ndim and a.shape[-1] == b.shape[-1]:
            raise ValueError(f"{told} do not multiply; b is (K, N), so pass b.mT")
        raise ValueError(f"{told} do not multiply")
    sides = (*a.shape[-2:-1], *b.shape[-1:]) if b.ndim > 1 else tuple(a.shape[-2:-1])
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(f"the batches of {told} do not broadcast") from None
    if tuple(out.shape) != (shape := (*batch, *sides)):
        raise AssertionError(f"out has shape {tuple(out.shape)}, and {told} give {shape}")
    full, expanded = (*batch, a.shape[-2], b.shape[-1]), {}
    for name, x in others.items():
        with suppress(ValueError, RuntimeError):
            expanded[name] = _expand(x, shape).reshape(full)
        if name not in expanded:
            raise ValueError(f"{name} of shape {tuple(x.shape)} does not broadcast to {shape}")
    a, b = (_expand(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return out.reshape(full), a, b, expanded


def _expand(x: Any, shape: tuple[int, ...]) -> Any:
    return x.detach().expand(shape) if hasattr(x, "detach") else np.broadcast_to(x, shape)


def _read(x: Any, batch: tuple[Any, ...], rows: slice, columns: slice) -> Array:
    """Only what is asked for leaves the device."""
    return _host(x[..., rows, columns][batch])


def _host(x: Any) -> Array:
    if isinstance(x, np.ndarray | np.generic):
        return widen(np.asarray(x))
    x = x.detach().cpu().resolve_conj().resolve_neg()
    return np.asarray((x.cdouble() if x.is_complex() else x.double()).numpy())
