"""Weights that are codes of a few bits, with a scale for each group along K."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.dtypes import Array, DType
from xconform.kernels.formats.weights import Weights, f16_shift
from xconform.kernels.layout import Layout
from xconform.kernels.numbers import neighbours_differ
from xconform.kernels.operation import Factor, Operand, Values

SUPER_BLOCK = 256
# A sum that could reach this may not drift in one direction, or f32 would not hold it.
HEAVY = 2**23


def nibbles(packed: Array) -> Array:
    """The two numbers in each byte of a row, the low one first."""
    both = np.stack([packed % 16, packed // 16], -1)
    return both.reshape(*packed.shape[:-1], 2 * packed.shape[-1])


def by_k(table: Array, group: int, k: int) -> Array:
    return table[np.arange(k) // group]


def nf4(codes: Array) -> Array:
    """QLoRA's NormalFloat: quantiles of the normal distribution, in f32."""
    below = [1, 0.6961928, 0.52507305, 0.3949175, 0.28444138, 0.18477343, 0.091050036]
    above = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
    numbers = np.array([*(-x for x in below), 0, *above], np.float32)
    return np.asarray(numbers.astype(codes.dtype)[codes.astype(int)])


@dataclass(frozen=True)
class IntegerWeights(Weights):
    """W[k, n] comes from q[n, k] and from row k // group of `scales` and `zeros`.

    `q` is (N, K): int8 for 8 bits, and otherwise bytes from 0 up. For 4 bits it is (N, K / 2), with
    the low nibble first. The tables are (groups, N), or (1, 1) for one scale in all.

    | `zero_points` | W, with `middle` and `least` those of the range of q |
    | none          | (q - middle) * scale                                 |
    | added         | (q - middle) * scale + zero                          |
    | minimum       | (q - least) * scale + zero                           |
    | subtracted    | (q - zero) * scale, with a whole zero point          |
    """

    q: Layout
    scales: Layout
    zeros: Layout | None
    width: int
    """The bits of a code."""
    scale_dtype: DType
    group: int
    """0 for one scale in each channel."""
    zero_points: str = ""
    scale_values: str = ""
    """Some scales are "negative", as in ggml's Q4_0, or "tiny": subnormal if kept in f16."""

    @property
    def codes(self) -> range:
        return range(-128, 128) if self.width == 8 else range(2**self.width)

    def added_codes(self) -> dict[str, Array]:
        return {"q": np.full(self.q.shape, 128.0)} if self.width == 8 else {}

    @property
    def middle(self) -> int:
        return self.codes[len(self.codes) // 2]

    @property
    def n(self) -> int:
        return self.q.shape[0]

    @property
    def k(self) -> int:
        return self.q.shape[1] * (2 if self.width == 4 else 1)

    @property
    def operands(self) -> dict[str, Operand]:
        found = {"q": Operand(self.q, DType.I8 if self.width == 8 else DType.U8, constant=True)}
        for name, table in (("scales", self.scales), ("zeros", self.zeros)):
            if table:
                found[name] = Operand(table, self.scale_dtype, constant=True)
        return found

    @property
    def calls(self) -> list[str]:
        found = [f"groups of {self.group}" if self.group else "scales by channel"]
        if self.scales.shape[1] == 1 < self.n:
            found = ["one scale for all weights"]
        found.append(f"{self.zero_points or 'no'} zero points")
        if self.group and self.k % self.group:
            found.append("a short last group")
        return [*found, f"{self.scale_values} scales"] if self.scale_values else found

    def _read(self, read: str, k: int) -> tuple[str, str, str]:
        """The codes, scales and zero points, each as (K, N)."""
        q, *tables = map(read.format, ("q", "scales", "zeros"))
        scales, zeros = (f"by_k({x}, {self.group or k or 1}, {k})" for x in tables)
        return f"nibbles({q}).T" if self.width == 4 else f"{q}.T", scales, zeros

    def source(self, read: str, magnitude: bool, k: int) -> str:
        q, scales, zeros = self._read(read, k)
        less = zeros if self.zero_points == "subtracted" else str(self._centre)
        more = zeros if self.zero_points in ("added", "minimum") else "0"
        if magnitude:
            return f"((abs({q}) + abs({less})) * abs({scales}) + abs({more}))"
        return f"(({q} - {less}) * {scales} + {more})"

    @property
    def _centre(self) -> int:
        return self.codes[0] if self.zero_points == "minimum" else self.middle

    @property
    def largest(self) -> int:
        return 4 * (len(self.codes) - 1)

    def bits(self, out_dtype: DType) -> int | None:
        return min(x.bits for x in (out_dtype, self.scale_dtype) if not x.is_integer)

    def _any_codes(self, rng: Generator) -> Array:
        return rng.integers(self.codes.start, self.codes.stop, (self.n, self.k), dtype=np.int16)

    def whole_numbers(
        self, rng: Generator, arithmetic: Arithmetic, k: int, heaviest: float
    ) -> dict[str, Array]:
        """Some columns are all at one end of their range, so that their sums grow."""
        q, low, high, table = self._any_codes(rng), self.codes[0], self.codes[-1], self.scales.shape
        zeros = low + (neighbours_differ(rng, table, 5) * (high - low)) // 4
        if heaviest >= HEAVY:
            zeros = self.middle + np.sign(zeros - self.middle)
            if self.q.overlaps:  # a code that repeats along K does not cancel out
                q = self.middle + q % 3 - 1
        elif not self.q.overlaps:
            q[2::4], zeros[:, 2::4] = high, low
        scales = self._whole_scales(rng, arithmetic, heaviest)
        if self.zero_points in ("added", "minimum"):
            zeros = (self._centre - zeros) * scales
        return self._values(q, scales, zeros)

    def _whole_scales(self, rng: Generator, arithmetic: Arithmetic, heaviest: float) -> Array:
        table = self.scales.shape
        scales = 2.0 ** (neighbours_differ(rng, table, 3) - f16_shift(heaviest))
        may_flush = self.scale_dtype is DType.F16 and not arithmetic.subnormals
        if self.scale_values == "tiny" and not may_flush:
            # Columns that share memory would mix both sizes in one sum, which f32 does not hold.
            is_shared = self.scales.overlaps or (self.zeros and self.zeros.overlaps)
            tiny = np.s_[:, :: 1 if is_shared else 2]
            scales[tiny] = 2.0 ** (neighbours_differ(rng, table, 3)[tiny] - 18)
        return self._signed(scales)

    def _signed(self, scales: Array) -> Array:
        if self.scale_values != "negative":
            return scales
        return np.where(np.indices(scales.shape).sum(0) % 2, scales, -scales)

    def real_numbers(self, rng: Generator, k: int) -> dict[str, Array]:
        table = self.scales.shape
        scales = self._signed(rng.uniform(0.3, 1.7, table) / (len(self.codes) - 1))
        zeros = rng.integers(self.codes.start, self.codes.stop, table).astype(float)
        if self.zero_points in ("added", "minimum"):
            zeros = rng.uniform(0.1, 0.5, table) * rng.choice([-1, 1], table)
            zeros += (self._centre - self.middle) * scales
        return self._values(self._any_codes(rng), scales, zeros)

    def factor(self, k: int, dtype: DType) -> Factor | None:
        """W is made in the type of the activations."""
        integers = range(self.codes.start - self.middle, self.codes.stop - self.middle)
        return Factor("q", (k, self.n), dtype, (-1,), integers) if self.width >= 4 else None

    def holding(self, matrix: Array) -> dict[str, Array]:
        zero = self.middle if self.zero_points == "subtracted" else self._centre - self.middle
        table, q = self.scales.shape, matrix.T.astype(np.int16) + self.middle
        return self._values(q, np.ones(table), np.full(table, float(zero)))

    def _values(self, q: Array, scales: Array, zeros: Array | None = None) -> dict[str, Array]:
        packed = (q[:, ::2] + 16 * q[:, 1::2]).astype(np.uint8) if self.width == 4 else q
        values = {"q": packed, "scales": scales}
        return values if zeros is None or not self.zeros else values | {"zeros": zeros}


@dataclass(frozen=True)
class CodebookWeights(IntegerWeights):
    """W = codebook[q] * scale, with 4-bit codes. Without the operand, the codebook is `nf4`."""

    codebook: Layout | None = None
    """16 numbers in f32."""

    largest = 4 * 16

    @property
    def is_exact(self) -> bool:  # type: ignore[override]
        return self.codebook is not None

    @property
    def operands(self) -> dict[str, Operand]:
        found = super().operands
        if self.codebook:
            found["codebook"] = Operand(self.codebook, DType.F32, constant=True)
        return found

    def source(self, read: str, magnitude: bool, k: int) -> str:
        q, scales, _ = self._read(read, k)
        numbers = f"{read.format('codebook')}[{q}.astype(int)]" if self.codebook else f"nf4({q})"
        return f"{'abs' if magnitude else ''}({numbers} * {scales})"

    def whole_numbers(
        self, rng: Generator, arithmetic: Arithmetic, k: int, heaviest: float
    ) -> dict[str, Array]:
        """Every other column of nf4 has only its three whole numbers."""
        q, scales = self._any_codes(rng), self._whole_scales(rng, arithmetic, heaviest)
        if not self.codebook:
            q[::2] = np.array([0, 15, 7, 0, 15], q.dtype)[q[::2] % 5]
            return self._values(q, scales)
        sizes = rng.permutation(np.arange(1, 17))[:8]
        return self._values(q, scales) | {"codebook": rng.permutation([*sizes, *-sizes])}

    def inexact_columns(self, values: Values) -> Array | bool:
        if self.codebook:
            return False
        return np.asarray((nf4(nibbles(values["q"])) % 1).any(-1))

    def real_numbers(self, rng: Generator, k: int) -> dict[str, Array]:
        scales = self._signed(rng.uniform(0.3, 1.7, self.scales.shape))
        values = self._values(self._any_codes(rng), scales)
        if self.codebook:
            values["codebook"] = rng.uniform(0.05, 1, 16) * rng.permutation([-1, 1] * 8)
        return values

    def factor(self, k: int, dtype: DType) -> Factor | None:
        return None


class KQuant(NamedTuple):
    width: int
    group: int
    scales: range
    """The whole numbers that a group's scale, and its minimum, can be."""

    @property
    def has_minimum(self) -> bool:
        return self.scales.start == 0


K_QUANTS = {
    DType.Q2_K: KQuant(2, 16, range(16)),
    DType.Q3_K: KQuant(3, 16, range(-32, 32)),
    DType.Q4_K: KQuant(4, 32, range(64)),
    DType.Q5_K: KQuant(5, 32, range(64)),
    DType.Q6_K: KQuant(6, 16, range(-128, 128)),
}


@dataclass(frozen=True, kw_only=True)
class SuperBlockWeights(IntegerWeights):
    """ggml's K-quants, unpacked. `scales` and `zeros` are whole numbers in int8, and each 256
    weights along K have one f16 in `super_scales` and in `super_zeros`, which are (K / 256, N).

    | with zeros | W = q * scale * super_scale - zero * super_zero |
    | without    | W = (q - middle) * scale * super_scale          |
    """

    super_scales: Layout
    super_zeros: Layout | None
    scale_range: range

    is_exact = False

    @property
    def operands(self) -> dict[str, Operand]:
        found = super().operands
        for name, table in (("super_scales", self.super_scales), ("super_zeros", self.super_zeros)):
            if table:
                found[name] = Operand(table, DType.F16, constant=True)
        return found

    @property
    def calls(self) -> list[str]:
        return []

    def source(self, read: str, magnitude: bool, k: int) -> str:
        q, scales, zeros = self._read(read, k)
        step, unit = (
            f"by_k({read.format(f'super_{x}')}, {SUPER_BLOCK}, {k})" for x in ("scales", "zeros")
        )
        less, minimum = (0, f"{zeros} * {unit}") if self.zeros else (self.middle, "0")
        if magnitude:
            return f"(({q} + {less}) * abs({scales} * {step}) + abs({minimum}))"
        return f"(({q} - {less}) * {scales} * {step} - {minimum})"

    def bits(self, out_dtype: DType) -> int | None:
        return out_dtype.bits

    def whole_numbers(
        self, rng: Generator, arithmetic: Arithmetic, k: int, heaviest: float
    ) -> dict[str, Array]:
        """Every other column has scales of 1 and 2. The others have any that the format holds."""
        scales, zeros = (self._any_scales(rng) for _ in range(2))
        small = neighbours_differ(rng, self.scales.shape, 2) + 1
        scales[:, ::2] = small[:, ::2] * np.where(scales[:, ::2] < 0, -1, 1)
        zeros[:, ::2] = (self.middle * small - rng.integers(2, size=small.shape))[:, ::2]
        supers = self.super_scales.shape
        steps = 2.0 ** (neighbours_differ(rng, supers, 2) - f16_shift(heaviest))
        steps[:, 1::2] /= self.scale_range.stop / 2
        units = steps / 2.0 ** rng.integers(2, size=supers)
        return self._with_supers(self._values(self._any_codes(rng), scales, zeros), steps, units)

    def inexact_columns(self, values: Values) -> Array | bool:
        """Minima that are only half the mean make a long sum drift past what f32 holds."""
        is_long = self.zeros is not None and self.k * self.largest >= HEAVY / 16
        large = np.abs(values["scales"]).max(0, initial=0) > 2
        if self.zeros:
            large |= values["zeros"].max(0, initial=0) > 2 * self.middle
        return np.asarray(large | is_long)

    def real_numbers(self, rng: Generator, k: int) -> dict[str, Array]:
        values = self._values(self._any_codes(rng), self._any_scales(rng), self._any_scales(rng))
        steps, units = (rng.uniform(0.3, 1.7, self.super_scales.shape) for _ in range(2))
        most = self.scale_range.stop
        return self._with_supers(values, 2 * steps / most / len(self.codes), units / most)

    def _any_scales(self, rng: Generator) -> Array:
        return rng.integers(self.scale_range.start, self.scale_range.stop, self.scales.shape)

    def _with_supers(
        self, values: dict[str, Array], steps: Array, units: Array
    ) -> dict[str, Array]:
        values["super_scales"] = steps
        return values | {"super_zeros": units} if self.zeros else values

    def factor(self, k: int, dtype: DType) -> Factor | None:
        return None


def groups_along(k: int, group: int) -> int:
    return ceil(k / group) if group else 1
