"""The data of a reproducer: the shortest that is seen to fail as the original did."""

import base64
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from xconform.conformance.engine.judge.mismatch import first_of
from xconform.conformance.engine.run.staging import Staged
from xconform.kernels import DType, Kernel
from xconform.kernels.dtypes import Array, widen
from xconform.kernels.operation import Values

_LISTED_ELEMENTS = 64
_MOST_CHARACTERS = 6000
_LARGEST_PACKED = 1 << 22  # elements; past this even zeros pack too long


@dataclass(frozen=True)
class Evidence:
    inputs: Mapping[str, str]
    """NumPy expressions, by operand."""
    allowed: str | None
    """How far each element may be off, or None if the failure is not about values."""
    rounded: bool = False
    """Whether the right result is the exact one rounded to the output type."""
    stored: Mapping[str, Array] = field(default_factory=dict)
    """Arrays too large for the script, which the expressions read from `stored`."""

    @property
    def length(self) -> int:
        return sum(map(len, [*self.inputs.values(), self.allowed or ""]))


class Simplifier:
    """Tries other data on the problem that failed."""

    def __init__(self, kernel: Kernel, staged: Staged, error: BaseException | None) -> None:
        self.kernel, self.staged, self.error = kernel, staged, error
        self.problem, self.values = staged.problem, staged.values
        self.allowed: Array | None = None
        self.rounded = False
        if (expected := getattr(error, "expected", None)) is not None:
            self.rounded = not np.array_equal(expected, self._right(self.values), equal_nan=True)
            # Where a check let the kernel choose, as between a subnormal and zero, so does this.
            agreed = ~_wrong(self._right(self.values), expected, 0.0)
            self.allowed = np.where(agreed, getattr(error, "allowed", 0.0), np.inf)
            if self.problem.undefined:
                self.allowed[self.problem.undefined] = np.inf

    def evidence(self, stateful: bool) -> Evidence:
        """A `stateful` failure does not come from one call, so no other data can be tried."""
        for candidate in self._candidates(stateful):
            if candidate.length <= _MOST_CHARACTERS:
                return candidate
        return self._stored("")

    def unchanged(self, suffix: str, among: int) -> Evidence:
        """The very data, for one `among` several calls. `suffix` tells its stored arrays apart."""
        if max(layout.size for layout in self.problem.layouts.values()) <= _LARGEST_PACKED:
            spelled = self._spelled(self.values, self.allowed)
            if spelled.length <= 2 * _MOST_CHARACTERS / among:
                return spelled
        return self._stored(suffix)

    def _stored(self, suffix: str) -> Evidence:
        arrays = {**self.values, **({} if self.allowed is None else {"allowed": self.allowed})}
        inputs = {name: f"stored[{name + suffix!r}]" for name in arrays}
        allowed = inputs.pop("allowed", None)
        return Evidence(inputs, allowed, self.rounded, {x + suffix: arrays[x] for x in arrays})

    def _candidates(self, stateful: bool) -> Iterator[Evidence]:
        if all(value.size <= _LISTED_ELEMENTS for value in self.values.values()):
            yield self._spelled(self.values, self.allowed)
        yield from self._drawn_anew(stateful)
        if max(layout.size for layout in self.problem.layouts.values()) <= _LARGEST_PACKED:
            with suppress(ValueError, IndexError):  # its output is not of rows and columns
                yield from () if stateful else self._one_element()
            yield self._spelled(self.values, self.allowed)

    def _spelled(self, values: Values, allowed: Array | None) -> Evidence:
        inputs = {name: _spell(value) for name, value in values.items()}
        return Evidence(inputs, None if allowed is None else _spell(allowed), self.rounded)

    def _drawn_anew(self, trusted: bool) -> Iterator[Evidence]:
        """Random data like the original, for a fault that does not depend on single values."""
        if any(
            operand.dtype is DType.U8 or operand.constant
            for operand in self.problem.operands.values()
        ):
            return
        inputs = {name: _drawn_like(value) for name, value in self.values.items()}
        names = {"np": np, "rng": np.random.default_rng(0)}
        values = {name: np.asarray(eval(source, names)) for name, source in inputs.items()}
        if self.allowed is None:
            evidence, relative, share = Evidence(inputs, None), 0.0, 0.0
        elif self.allowed.all() and np.isfinite(self.allowed).all():
            relative = 2.0**-self.problem.out_dtype.bits
            rest = self.allowed - relative * np.abs(self._right(self.values))
            share = float(f"{1.01 * (rest / self._magnitude(self.values)).max():.3g}")
            evidence = Evidence(inputs, f"{relative} * abs(expected) + {share} * magnitude")
        elif not (self.allowed.any() or self.rounded) and all(map(_is_plain, self.values.values())):
            evidence, relative, share = Evidence(inputs, "0"), 0.0, 0.0
        else:
            return
        staged = self.staged.with_values(values)
        with np.errstate(all="ignore"):
            allowed = relative * np.abs(self._right(staged.values))
            allowed += share * self._magnitude(staged.values)
        if (trusted and not share) or (np.isfinite(share) and self._fails(staged, allowed)):
            yield evidence

    def _one_element(self) -> Iterator[Evidence]:
        """Only the row and the column that make one wrong element."""
        if self.allowed is None:
            return
        whole = self.staged.with_values(self.values)
        place = first_of(self._wrong_in(whole, self.allowed))
        rows, columns = np.ogrid[: self.problem.m, : self.problem.n]
        values = dict(self.values)
        lines = {"m": rows == place[-2], "n": columns == place[-1]}
        for name, operand in self.problem.operands.items():
            for side in lines.keys() & set(operand.along):
                values[name] = np.where(lines[side], values[name], 0)
        allowed = np.full(self.allowed.shape, np.inf)
        allowed[place] = self.allowed[place]
        fewer = self.staged.with_values(values)
        same = np.array_equal(self._right(fewer.values)[place], self._right(self.values)[place])
        if same and self._fails(fewer, allowed):
            yield self._spelled(fewer.values, allowed)

    def _fails(self, staged: Staged, allowed: Array) -> bool:
        try:
            wrong = self._wrong_in(staged, allowed)
        except Exception as error:
            return self.allowed is None and type(error) is type(self.error)
        return self.allowed is not None and bool(wrong.any())

    def _wrong_in(self, staged: Staged, allowed: Array) -> Array:
        return _wrong(widen(staged.run(self.kernel)), self._right(staged.values), allowed)

    def _right(self, values: Values) -> Array:
        exact = self.problem.reference(values)
        with np.errstate(over="ignore"):
            return widen(exact.astype(self.problem.out_dtype.numpy)) if self.rounded else exact

    def _magnitude(self, values: Values) -> Array:
        return np.asarray(self.problem.magnitude(values) + abs(self.problem.terms(values)[1]))


def _wrong(got: Array, expected: Array, allowed: Array | float) -> Array:
    """As the script has it."""
    with np.errstate(invalid="ignore"):
        right = (got == expected) | (abs(got - expected) <= allowed) | np.isinf(allowed)
    return np.asarray(~(right | (np.isnan(got) & np.isnan(expected))))


def _is_plain(value: Array) -> bool:
    """Whether it holds only a few small numbers, of which sums stay exact in any arrangement."""
    return bool(np.isin(abs(value), (0, 0.5, *range(1, 51))).all())


def _drawn_like(value: Array) -> str:
    if _is_plain(value) and value.size:
        choices = np.unique(value[value != 0] if value.any() else value)
        source = f"rng.choice({_listed(choices)}, {value.shape})"
        share = np.count_nonzero(value) / value.size
        return source if share == 1 else f"{source} * (rng.random({value.shape}) < {share:.3g})"
    finite = value[np.isfinite(value)]
    if finite.size and finite.min() > 0:
        return f"rng.uniform({finite.min():.3g}, {finite.max():.3g}, {value.shape})"
    return f"rng.normal(0, {abs(finite).mean() if finite.size else 1:.3g}, {value.shape})"


def _spell(value: Array) -> str:
    if value.size and (value == value.flat[0]).all():
        return f"np.full({value.shape}, {_listed(value.flat[0])})"
    if 0 < value.size <= _LISTED_ELEMENTS:
        return f"np.array({_listed(value)})"
    with np.errstate(all="ignore"):
        kinds: tuple[str, ...] = ("<i1", "<f2", "<f4", "<f8")
        kinds = ("<c8", "<c16") if value.dtype.kind == "c" else kinds
        kind = next(k for k in kinds if np.array_equal(value.astype(k), value, equal_nan=True))
    packed = base64.b64encode(zlib.compress(value.astype(kind).tobytes(), 9)).decode()
    return f"unpack({kind!r}, {value.shape}, {packed!r})"


def _listed(value: Array) -> str:
    text = repr(value.tolist()).replace("inf", "np.inf").replace("nan", "np.nan")
    return text.replace(".0,", ",").replace(".0]", "]")
