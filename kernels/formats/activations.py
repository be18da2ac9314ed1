"""The activations of a layer: in floating point, or in int8 with scales and zero points."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.dtypes import Array, DType
from xconform.kernels.formats.part import Part
from xconform.kernels.layout import Layout
from xconform.kernels.numbers import neighbours_differ, nonzero, normal, single_terms, thin_rows
from xconform.kernels.operation import Operand, Values

# Where the kernel chooses a step, a row's largest magnitude is one of the first times one of the
# second. The rows differ by at most a factor of 2, since one step may serve them all.
_PROBLEM_SIZES, _ROW_SIZES = (3, 1.5, 0.375), np.array([0.5, 0.75, 1])


def kept_bits(arithmetic: Arithmetic) -> int:
    """Of activations in f32. A format's standard has the 8 bits of bf16, and means all of any."""
    return arithmetic.input_bits if arithmetic.input_bits > DType.BF16.bits else DType.F32.bits


@dataclass(frozen=True)
class Activations(Part):
    a: Layout
    """(M, K)."""

    labels = {"a": ("m", "k"), "scale_a": ("m", "scale"), "zero_a": ("m", "scale")}  # noqa: RUF012

    @abstractmethod
    def source(self, read: str, magnitude: bool) -> str:
        """The numbers that they stand for, as `Product.formula` has it."""

    @abstractmethod
    def weight(self, arithmetic: Arithmetic) -> int:
        """The mean size of the whole numbers in a row, at most."""

    @abstractmethod
    def whole_numbers(
        self, rng: Generator, arithmetic: Arithmetic, drift: bool, thin: bool
    ) -> dict[str, Array]:
        """With `drift`, some rows have one sign. With `thin`, half of them have only a few terms.

        A product that is held to a bound needs those: in a long sum the bound hides a wrong term.
        """

    @abstractmethod
    def real_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]: ...

    @abstractmethod
    def moves(self, arithmetic: Arithmetic, whole: bool) -> bool:
        """Whether a sound kernel may multiply other numbers than these."""

    @abstractmethod
    def steps(self, arithmetic: Arithmetic, values: Values) -> Array:
        """If so, how far each element of `a` may move."""


@dataclass(frozen=True)
class FloatActivations(Activations):
    """The kernel may scale them to int8, if its arithmetic says so."""

    dtype: DType
    term_bits: int = 12
    """The most that a row's only term has among the whole numbers. f32 holds its products."""

    @property
    def operands(self) -> dict[str, Operand]:
        return {"a": Operand(self.a, self.dtype, "mk")}

    @property
    def calls(self) -> list[str]:
        return [f"{self.dtype} activations"]

    def source(self, read: str, magnitude: bool) -> str:
        return f"abs({read.format('a')})" if magnitude else read.format("a")

    def weight(self, arithmetic: Arithmetic) -> int:
        return 10 if arithmetic.scales_by_127 else 3

    def whole_numbers(
        self, rng: Generator, arithmetic: Arithmetic, drift: bool, thin: bool
    ) -> dict[str, Array]:
        a = nonzero(rng, self.a, 2, self.dtype)
        if drift:
            a[1::4] = np.abs(a[1::4])
        if arithmetic.scales_by_127:  # so that the step of every block is 1
            a[:, ::16] = np.sign(a[:, ::16]) * 127
            if not arithmetic.centres_activations:
                a[:, :1], a[:, 1:2] = 127, -128
            return {"a": a}
        if not arithmetic.keeps_activations:  # each is as large as any, and so moves the least
            a, thin = (np.sign(a) * self._largest(rng)).astype(a.dtype), True
        if thin and not self.a.overlaps:
            thin_rows(rng, a)
        if arithmetic.keeps_activations and not self.a.overlaps:
            step = 2.0 ** (1 - min(self.dtype.bits, self.term_bits, kept_bits(arithmetic)))
            single_terms(rng, a, np.arange(1, 2, step).astype(a.dtype))
        return {"a": a}

    def real_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        a = normal(rng, self.a, self.dtype)
        if not (arithmetic.keeps_activations or arithmetic.scales_by_127):
            return {"a": self._with_peaks(rng, a)}
        if not self.a.overlaps:  # in a long sum the bound would hide a rounded scale
            single_terms(rng, a, a[:1, :1].flatten())
        return {"a": a}

    def _largest(self, rng: Generator) -> Array:
        """Of each row. Neighbours differ, or a wrong row's step would not show."""
        rows = (1 if self.a.overlaps else self.a.shape[0], 1)
        return np.asarray(rng.choice(_PROBLEM_SIZES) * _ROW_SIZES[neighbours_differ(rng, rows, 3)])

    def _with_peaks(self, rng: Generator, a: Array) -> Array:
        """One element of each row, at any k, is several times the others."""
        largest = self._largest(rng)
        if self.a.overlaps or not a.size:
            return np.asarray(np.sign(a) * largest)
        a = (a / 8).clip(-1, 1)
        thin_rows(rng, a)
        a[np.arange(len(a)), rng.integers(a.shape[1], size=len(a))] = rng.choice([-1, 1], len(a))
        return np.asarray(a * largest)

    def moves(self, arithmetic: Arithmetic, whole: bool) -> bool:
        return not (arithmetic.keeps_activations or (whole and arithmetic.scales_by_127))

    def steps(self, arithmetic: Arithmetic, values: Values) -> Array:
        """A sound step is at most twice the largest magnitude over 127, as when it is a power of
        two or a bit is kept in reserve. An element moves by half of that, and a zero not at all."""
        largest = np.abs(values["a"]).max(-1, keepdims=True, initial=0)
        if not arithmetic.known_step:  # it may be that of the largest row
            largest = largest / _ROW_SIZES[0]
        return np.asarray(np.where(values["a"] != 0, largest / 127, 0))


@dataclass(frozen=True)
class Int8Activations(Activations):
    """(a - zero_a) * scale_a. Both tables are (M, 1), or one number for the whole tensor."""

    scale_a: Layout
    zero_a: Layout | None

    @property
    def operands(self) -> dict[str, Operand]:
        found = {"a": Operand(self.a, DType.I8, "mk"), "scale_a": Operand(self.scale_a, DType.F32)}
        if self.zero_a:
            found["zero_a"] = Operand(self.zero_a, DType.I8)
        return found

    @property
    def calls(self) -> list[str]:
        return [
            f"int8 activations by {'token' if self.scale_a.shape else 'tensor'}",
            "activation zero points" if self.zero_a else "no activation zero points",
        ]

    def source(self, read: str, magnitude: bool) -> str:
        a, scale, zero = map(read.format, ("a", "scale_a", "zero_a"))
        zero = zero if self.zero_a else "0"
        if magnitude:
            return f"((abs({a}) + abs({zero})) * abs({scale}))"
        return f"(({a} - {zero}) * {scale})"

    def weight(self, arithmetic: Arithmetic) -> int:
        return 2

    def whole_numbers(
        self, rng: Generator, arithmetic: Arithmetic, drift: bool, thin: bool
    ) -> dict[str, Array]:
        """Long sums have small terms, so that f32 holds them. Thin rows have the whole range."""
        table, zero = self.scale_a.shape, self._zero_points(rng, arithmetic)
        small = nonzero(rng, self.a, 2, DType.F32)
        if drift:
            small[1::4] = np.abs(small[1::4])
        if not (arithmetic.full_activations or self.zero_a):
            small = -np.abs(small)
        if not self.a.overlaps:
            highest = [64, 126, 127] if arithmetic.full_activations else [-32, -2, -1]
            ends = rng.choice([-128, -127, -100, *highest], self.a.shape) - zero
            rows = thin_rows(rng, small)
            small[rows] = np.where(small[rows] != 0, ends[rows], 0)
        scale = 2.0 ** -neighbours_differ(rng, table, 3)
        return self._values(small + zero, scale, zero)

    def real_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        zero = self._zero_points(rng, arithmetic)
        a = rng.integers(-128, 128 if arithmetic.full_activations else 0, self.a.shape)
        if not self.a.overlaps:
            kept = np.ones(self.a.shape)
            thin_rows(rng, kept)
            a = np.where(kept, a, zero)
        return self._values(a, rng.uniform(0.3, 1.7, self.scale_a.shape) / 127, zero)

    def _zero_points(self, rng: Generator, arithmetic: Arithmetic) -> Array:
        """Rows that share memory must share their zero point too."""
        if not self.zero_a:
            return np.zeros(())
        shape = () if self.a.overlaps else self.zero_a.shape
        highest = [0, 5, 125] if arithmetic.full_activations else [-91, -64, -3]
        choices = rng.permutation([-126, -37, *highest])
        return np.asarray(choices[neighbours_differ(rng, shape, len(choices))])

    def _values(self, a: Array, scale: Array, zero: Array) -> dict[str, Array]:
        values = {"a": a, "scale_a": np.asarray(scale)}
        if self.zero_a:
            values["zero_a"] = np.array(np.broadcast_to(zero, self.zero_a.shape))
        return values

    def moves(self, arithmetic: Arithmetic, whole: bool) -> bool:
        return self.zero_a is not None

    def steps(self, arithmetic: Arithmetic, values: Values) -> Array:
        """A zero point's share may be taken off in f32, from a sum that has outgrown f32."""
        return np.asarray(2.0**-22 * (np.abs(values["a"]) + np.abs(values["zero_a"])))
