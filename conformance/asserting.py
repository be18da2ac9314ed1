"""`assert_gemm`: one line in place of `assert_close`, with no tolerance to choose."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from xconform.conformance.engine.mismatch import places
from xconform.conformance.tolerance.blaming import likely_cause
from xconform.conformance.tolerance.comparing import Epilogue, Sums, Tally
from xconform.kernels import Arithmetic, DType
from xconform.kernels.declaration import Promise, promised
from xconform.kernels.dtypes import SCHEMES, Array, widen
from xconform.kernels.operations.fused import FUNCTIONS

_SIDE, _ELEMENTS = 512, 2**21  # of a block of the output, and of a piece of an operand
_WHOLE_FLOPS = 2**33  # past this, only some rows and columns are checked
_SUSPECTS, _SAMPLE = 8, 256
_SETTINGS = {
    DType.F32: "allow_tf32",
    DType.F16: "allow_fp16_reduced_precision_reduction",
    DType.BF16: "allow_bf16_reduced_precision_reduction",
}

Lines = Array
"""The indices of some rows or columns."""


def assert_gemm(
    out: Any,
    a: Any,
    b: Any,
    bias: Any = None,
    activation: str | None = None,
    *,
    alpha: complex = 1.0,
    beta: complex = 1.0,
    scale_a: Any = None,
    scale_b: Any = None,
    arithmetic: Promise | None = None,
) -> None:
    """Assert that out = activation(alpha * scale_a * scale_b * (a @ b) + beta * bias).

    The operands are torch tensors on any device, or NumPy arrays, with shapes as in `matmul`: `b`
    is (K, N). The bias and the scales broadcast against `out`. `activation` is "relu" or "gelu".
    `arithmetic` allows less than the standard of the inputs' type, as in `declare`: "tf32", or
    {"full_partials": False}. Raises `ValueError` or `TypeError` if these make no product.
    """
    __tracebackhide__ = True
    if activation is not None and str(activation).lower() not in FUNCTIONS:
        raise ValueError(f"unknown activation {activation!r}; choose from relu, gelu")
    # Integer or fp8 weights are widened to the type of the activations.
    types = sorted((_dtype("a", a), _dtype("b", b)), key=lambda x: (x.itemsize == 1, x.bits))
    dtype, scaled = types[0], scale_a is not None or scale_b is not None
    dequantises = scaled and dtype.itemsize > types[1].itemsize == 1
    out_dtype, given = _dtype("out", out), {"bias": bias, "scale_a": scale_a, "scale_b": scale_b}
    gemm = _Gemm.of(out, a, b, {name: x for name, x in given.items() if x is not None})
    gemm = replace(
        gemm, alpha=_number("alpha", alpha), beta=_number("beta", beta), activation=activation
    )
    standard = replace(Arithmetic.standard(dtype), rounds_once=False)  # as when nothing is fused
    own = promised(dtype, arithmetic, standard) if arithmetic else standard
    with np.errstate(all="ignore"):
        message = gemm.fault(Tally(dtype, out_dtype, a.shape[-1], own, dequantises))
    if message and str(getattr(out, "device", "")).startswith("cuda") and dtype in _SETTINGS:
        setting, hinted = _SETTINGS[dtype], "tf32" in message or "partial sums" in message
        if hinted and getattr(sys.modules["torch"].backends.cuda.matmul, setting):
            message += f"\nif torch computed it, set torch.backends.cuda.matmul.{setting} = False"
    if message:
        raise AssertionError(message)


def _dtype(name: str, operand: Any) -> DType:
    if not (isinstance(operand, np.ndarray | np.generic) or hasattr(operand, "detach")):
        raise TypeError(
            f"{name} is a {type(operand).__name__}, not a torch tensor or a NumPy array"
        )
    if str(getattr(operand, "device", "")) == "meta":
        raise ValueError(f"{name} is on the meta device, and has no values")
    text = str(operand.dtype).removeprefix("torch.")
    for dtype in (dtype for dtype in DType if dtype not in (*SCHEMES, DType.E8M0)):
        if dtype.numpy.name == text:
            return dtype
    raise TypeError(f"{name} is of type {text}, in which there is no product to check")


def _number(name: str, given: Any) -> complex:
    number = given.item() if getattr(given, "shape", None) in ((), (1,)) else given
    if not isinstance(number, int | float | complex):
        raise TypeError(f"{name} is a {type(given).__name__}, not one number")
    return number


def _host(x: Any) -> Array:
    if isinstance(x, np.ndarray | np.generic):
        return widen(np.asarray(x))
    x = x.detach().cpu().resolve_conj().resolve_neg()
    return np.asarray((x.cdouble() if x.is_complex() else x.double()).numpy())


def _broadcast(x: Any, shape: tuple[int, ...]) -> Any:
    return x.detach().expand(shape) if hasattr(x, "detach") else np.broadcast_to(x, shape)


def _part(x: Any, batch: tuple[Any, ...], rows: Lines | slice, columns: Lines | slice) -> Array:
    """Only what is asked for leaves the device."""

    def index(lines: Lines | slice) -> Any:
        if isinstance(lines, slice) or lines[-1] - lines[0] + 1 != len(lines):
            return lines
        return slice(int(lines[0]), int(lines[-1]) + 1)

    x, (down, across) = x[batch], map(index, (rows, columns))
    return _host(
        x[..., across][..., down, :] if isinstance(across, slice) else x[..., down, :][..., across]
    )


@dataclass(frozen=True)
class _Gemm:
    """Each operand is broadcast to the batch of the output, and the others to all of it."""

    out: Any
    a: Any
    b: Any
    others: dict[str, Any]
    alpha: complex = 1.0
    beta: complex = 1.0
    activation: str | None = None

    @staticmethod
    def of(out: Any, a: Any, b: Any, others: dict[str, Any]) -> "_Gemm":
        told = f"a of shape {tuple(a.shape)} and b of shape {tuple(b.shape)}"
        if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
            turned = b.ndim > 1 and a.ndim and a.shape[-1] == b.shape[-1]
            raise ValueError(
                f"{told} do not multiply" + "; b is (K, N), so pass b.mT" * bool(turned)
            )
        lines = (*a.shape[-2:-1], *b.shape[-1:] * (b.ndim > 1))
        a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        try:
            batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        except ValueError:
            raise ValueError(f"the batches of {told} do not broadcast") from None
        if tuple(out.shape) != (shape := (*batch, *lines)):
            raise AssertionError(f"out has shape {tuple(out.shape)}, and {told} give {shape}")
        full, spread = (*batch, a.shape[-2], b.shape[-1]), {}
        for name, x in others.items():
            x = np.asarray(x) if isinstance(x, int | float | complex) else x
            _dtype(name, x)
            with suppress(ValueError, RuntimeError):
                spread[name] = _broadcast(x, shape).reshape(full)
            if name not in spread:
                raise ValueError(f"{name} of shape {tuple(x.shape)} does not broadcast to {shape}")
        a, b = (_broadcast(x, (*batch, *x.shape[-2:])) for x in (a, b))
        return _Gemm(out.reshape(full), a, b, spread)

    def fault(self, tally: Tally) -> str | None:
        hit = [np.zeros(side, bool) for side in self.out.shape]
        worst: tuple[Any, ...] = (0, 0)
        for batch, rows, columns in self._blocks():
            got, epilogue = (
                _part(self.out, batch, rows, columns),
                self._epilogue(batch, rows, columns),
            )
            expected, past, off = tally.add(
                got, Sums.of(self._pieces(batch, rows, columns)), epilogue
            )
            found = np.nonzero(past > 1)
            where = (
                *(x[found[0]] if np.ndim(x) else x for x in batch),
                rows[found[-2]],
                columns[found[-1]],
            )
            for marks, indices in zip(hit, where, strict=True) if found[0].size else ():
                marks[indices] = True
            if (rank := (past.max() > 1, off.max())) > worst[:2]:
                worst = (*rank, batch, rows, columns, got, expected, past if rank[0] else off)
        if not (tally.wrong or tally.is_imprecise):
            return None
        checked = (
            f"{tally.checked:,} {'checked ' * (tally.checked != prod(self.out.shape))}elements"
        )
        if tally.wrong and not (tally.is_imprecise and tally.off > 4 * tally.wrong):
            first = f"{tally.wrong:,} of {checked} wrong{places(hit)}"
        else:
            first = f"{tally.off / tally.checked:.0%} of {checked} are not correctly rounded"
        return "\n".join(filter(None, [first, *self._details(tally, *worst[2:])]))

    def _details(
        self,
        tally: Tally,
        batch: Any,
        rows: Lines,
        columns: Lines,
        got: Array,
        expected: Array,
        misses: Array,
    ) -> Iterator[str]:
        *item, i, j = at = np.unravel_index(misses.argmax(), misses.shape)
        batch = tuple(int(x[item[0]] if np.ndim(x) else x) for x in batch)
        limit = "the bound" if tally.wrong else "what rounding explains"
        yield (
            f"out{[*batch, int(rows[i]), int(columns[j])]} = {got[at]:.9g}, "
            f"expected {expected[at]:.9g}: {misses[at]:.3g} times {limit}"
        )
        got, (down, across) = got[*item], np.nonzero(misses[*item] > 1)
        count = max(min(_SAMPLE, _ELEMENTS // max(tally.k, 1)), 1)
        chosen = np.random.default_rng(0).permutation(len(down))[:count]
        down, across = down[chosen], across[chosen]
        a, b = _host(self.a[batch][rows[down]]), _host(self.b[batch][:, columns[across]])
        epilogue = self._epilogue(batch, rows, columns)
        factor, addend = (
            np.broadcast_to(x, got.shape)[down, across] for x in (epilogue.factor, epilogue.addend)
        )
        finish, types = (
            replace(epilogue, factor=factor, addend=addend),
            (tally.dtype, tally.out_dtype),
        )
        if cause := likely_cause(got[down, across], a.T * b, finish, types):
            yield f"likely cause: {cause}"

    def _epilogue(self, batch: Any, rows: Lines, columns: Lines) -> Epilogue:
        own: dict[str, Any] = {x: _part(self.others[x], batch, rows, columns) for x in self.others}
        factor = self.alpha * own.get("scale_a", 1) * own.get("scale_b", 1)
        addend = self.beta * own.get("bias", 0.0) if self.beta else 0.0
        steps = len(own) + (self.alpha != 1) + (self.beta != 1) + bool(self.activation)
        return Epilogue(factor, addend, FUNCTIONS.get(str(self.activation).lower()), steps)

    def _pieces(self, batch: Any, rows: Lines, columns: Lines) -> Iterator[tuple[Array, Array]]:
        k = self.a.shape[-1]
        step = max(min(_ELEMENTS // max(len(rows), len(columns)), -(-k // 4)), 1)
        for part in (slice(start, start + step) for start in range(0, max(k, 1), step)):
            yield _part(self.a, batch, rows, part), _part(self.b, batch, part, columns)

    def _blocks(self) -> Iterator[tuple[tuple[Any, ...], Lines, Lines]]:
        *shape, m, n = self.out.shape
        k, count = self.a.shape[-1], prod(shape)
        # Odd, so that each tile is met, and each place within a tile.
        stride = min(2 * m * n * k * count // _WHOLE_FLOPS, min(m, n) // 4, 63) | 1
        together = max(_ELEMENTS // 8 // max(m * n, m * k, k * n, 1), 1) if shape else 1
        rows, columns = np.arange(m), np.arange(n)
        for start in range(0, count if m and n else 0, together):
            items = np.arange(start, min(start + together, count)) if together > 1 else start
            batch: tuple[Any, ...] = np.unravel_index(items, shape) if shape else ()
            batch = batch if together > 1 else tuple(map(int, batch))
            parts = [(rows, columns)]
            if stride > 1 and together == 1:
                down = np.union1d(rows[start % stride :: stride], [*self._suspects(batch), m - 1])
                across = np.union1d(columns[:: 4 * stride + 1], [n - 1])
                parts = [(down, columns), (np.setdiff1d(rows, down), across)]
            for lines in parts:
                cut = (np.array_split(x, -(-len(x) // _SIDE)) if len(x) else [] for x in lines)
                yield from ((batch, some, others) for some, others in product(*cut))

    def _suspects(self, batch: tuple[int, ...]) -> Lines:
        """The rows whose product with a random vector is most off, which reads every element."""
        (m, n), k = self.out.shape[-2:], self.a.shape[-1]
        step, every = max(_ELEMENTS // max(n, k), 1), slice(None)
        weights = np.random.default_rng(0).choice([-1.0, 1.0], n)
        parts = (slice(x, x + step) for x in range(0, k, step))
        folded = np.concatenate([_part(self.b, batch, part, every) @ weights for part in parts])
        scores = []
        for rows in np.array_split(np.arange(m), -(-m // step)):
            got = _part(self.out, batch, rows, every)
            epilogue = self._epilogue(batch, rows, np.arange(n))
            miss = (got - epilogue.addend) / epilogue.factor @ weights
            miss -= _part(self.a, batch, rows, every) @ folded
            scores.append(abs(miss) * (not self.activation) / np.linalg.norm(got, axis=-1))
        ranked = np.argsort(np.nan_to_num(np.concatenate(scores), nan=np.inf, posinf=np.inf))
        return ranked[-_SUSPECTS:]
