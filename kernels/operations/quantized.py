"""Activations in floating point, times integer weights with scales and zero points."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import ceil, log2
from typing import Self

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.arrangement import COLUMN, ROW, arranged, layout_axes
from xconform.kernels.dtypes import Array, DType
from xconform.kernels.layout import Layout, round_up
from xconform.kernels.numbers import neighbours_differ, nonzero, normal, single_terms
from xconform.kernels.operation import (
    Axes,
    Factor,
    Factors,
    Operand,
    Product,
    Recipe,
    Values,
    factor,
)

ACTIVATIONS, GROUPS = ("bf16", "f16", "f32"), (32, 64, 128, 256, 0, 16, 48)
ZEROS = ("", "added", "subtracted")
ANY_SCALES = ("negative scales", "tiny scales")
OWN: Axes = {
    "activations": ACTIVATIONS,
    "group": GROUPS,
    "zero points": ZEROS,
    "short last group": (False, True),
    "scale values": ("", "negative", "tiny"),
}


def nibbles(packed: Array) -> Array:
    """The two numbers in each byte of a row, the low one first."""
    both = np.stack([packed % 16, packed // 16], -1)
    return both.reshape(*packed.shape[:-1], 2 * packed.shape[-1])


def by_k(table: Array, group: int, k: int) -> Array:
    return table[np.arange(k) // group]


@dataclass(frozen=True)
class Quantized(Product):
    """out = A @ W, where A is (M, K), and W[k, n] comes from q[n, k] and row k // group of tables.

    `q` is (N, K) in int8, or (N, K / 2) in bytes that hold two numbers from 0 to 15, the low one
    first. `scales` and `zeros` are (groups, N), in the type of A and of the output.

    | `zero_points` | W, with `middle` = 8 for 4 bits and 0 for 8 |
    | none          | (q - middle) * scale                        |
    | added         | (q - middle) * scale + zero                 |
    | subtracted    | (q - zero) * scale, with a whole zero point |
    """

    dtype: DType
    out_dtype: DType
    a: Layout
    q: Layout
    scales: Layout
    zeros: Layout | None
    out: Layout
    group: int
    """0 for one scale in each channel."""
    zero_points: str
    scale_values: str = ""
    """Some scales are "negative", as in ggml's Q4_0, or "tiny": subnormal if kept in f16."""

    operation = "quantized"
    dtypes = (DType.W4A16, DType.W8A16)
    usual_axes = common_axes = OWN
    axes = {**OWN, **layout_axes("a", "q", "scales", "zeros")}  # noqa: RUF012
    helpers = (nibbles, by_k)

    @classmethod
    def build(cls, dtype: DType, recipe: Recipe) -> Self:
        chosen = {**{axis: choices[0] for axis, choices in OWN.items()}, **recipe}
        (m, n, k), group, packing = chosen["size"], chosen["group"], 1 + (dtype is DType.W4A16)
        k = round_up(k, packing if chosen["short last group"] or not group else group)
        table = (ceil(k / group) if group else 1, n)
        shapes = {"a": (m, k), "q": (n, k // packing), "scales": table, "zeros": table}
        a, q, scales, zeros = (arranged(chosen, name, shape) for name, shape in shapes.items())
        kind, out = chosen["zero points"], Layout.dense(m, n)
        activations, odd = DType(chosen["activations"]), chosen["scale values"]
        return cls(dtype, activations, a, q, scales, zeros if kind else None, out, group, kind, odd)

    @classmethod
    def default_candidates(cls, dtype: DType) -> Iterator[Recipe]:
        names = ("scales", "zero points", "group", "activations")
        for choices in product((ROW, COLUMN), ZEROS, GROUPS[:5], ACTIVATIONS):
            yield dict(zip(names, choices, strict=True)) | {"zeros": choices[0]}

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def middle(self) -> int:
        return 8 * (self.dtype is DType.W4A16)

    def list_operands(self) -> Mapping[str, Operand]:
        weights = Operand(self.q, DType.U8 if self.middle else DType.I8, constant=True)
        found = {"a": Operand(self.a, self.out_dtype, "mk"), "q": weights}
        for name, table in (("scales", self.scales), ("zeros", self.zeros)):
            found |= {name: Operand(table, self.out_dtype, constant=True)} if table else {}
        return found | {"out": Operand(self.out, self.out_dtype, unread=True)}

    @cached_property
    def dimensions(self) -> Mapping[str, tuple[str, ...]]:
        tables = {name: ("group", "n") for name in ("scales", "zeros") if name in self.operands}
        return {"a": ("m", "k"), "q": ("n", "k"), **tables, "out": ("m", "n")}

    @property
    def calls(self) -> list[str]:
        return [
            f"{self.out_dtype} activations",
            f"groups of {self.group}" if self.group else "scales by channel",
            f"{self.zero_points or 'no'} zero points",
            *["a short last group"] * bool(self.group and self.k % self.group),
            *[f"{self.scale_values} scales"] * bool(self.scale_values),
        ]

    @property
    def traits(self) -> list[str]:
        limits = (2**power for power in range(1, 8))
        return [f"more than {x} groups along K" for x in limits if self.scales.shape[0] > x]

    def whole_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        """Some rows and columns are all at one end of their range, so that their sums grow."""
        (low, high), table = (0, 15) if self.middle else (-128, 127), self.scales.shape
        q = rng.integers(low, high + 1, (self.n, self.k), dtype=np.int16)
        zeros = low + (neighbours_differ(rng, table, 5) * (high - low)) // 4
        a, largest = nonzero(rng, self.a, 2, self.out_dtype), 2 * (high - low) * 4
        if not arithmetic.keeps_activations:  # these survive being scaled to int8, by any block
            a[:, ::16], largest = a[:, ::16] / np.abs(a[:, ::16]) * 127, 5 * largest
        shares = any(x.overlaps for x in (self.a, self.q))
        if self.k * largest < 2**23 and not shares:
            a[1::4], q[2::4], zeros[:, 2::4] = np.abs(a[1::4]), high, low
        elif self.k * largest >= 2**23:  # nothing may drift, or f32 would not hold the sums
            zeros = self.middle + np.sign(zeros - self.middle)
        if not arithmetic.centres_activations:
            a[:, :1], a[:, 1:2] = 127, -128
        if arithmetic.keeps_activations and not shares:
            step = 2.0 ** (1 - min(self.out_dtype.bits, 12))  # so that f32 holds a term
            single_terms(rng, a, np.arange(1, 2, step).astype(a.dtype))
        scales = 2.0 ** (neighbours_differ(rng, table, 3) - self._shift(largest))
        may_flush = self.out_dtype is DType.F16 and not arithmetic.subnormals
        if self.scale_values == "tiny" and not may_flush:
            scales[:, ::2] = 2.0 ** (neighbours_differ(rng, table, 3)[:, ::2] - 18)
        scales = self._signed(scales)
        if self.zero_points == "added":
            zeros = (self.middle - zeros) * scales
        return self._values(a, q, scales, zeros)

    def _signed(self, scales: Array) -> Array:
        if self.scale_values != "negative":
            return scales
        return np.where(np.indices(scales.shape).sum(0) % 2, scales, -scales)

    def _shift(self, largest_term: int) -> int:
        """Keeps every sum within the range of f16."""
        return max(ceil(log2(min(max(self.k, 1) * largest_term, 2**24) / 2**15)), 0)

    def real_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        (low, high), table = (0, 15) if self.middle else (-128, 127), self.scales.shape
        q, zeros = (rng.integers(low, high + 1, shape) for shape in ((self.n, self.k), table))
        scales = self._signed(rng.uniform(0.3, 1.7, table) / (high - low))
        added = rng.uniform(0.1, 0.5, table) * rng.choice([-1, 1], table)
        a = normal(rng, self.a, self.out_dtype)
        if not self.a.overlaps:  # in a long sum the bound would hide a rounded scale
            single_terms(rng, a, a[:1, :1].flatten())
        return self._values(a, q, scales, added if self.zero_points == "added" else zeros)

    @property
    def factors(self) -> Factors:
        """The right one is W, which is made in the type of A."""
        integers = range(-8, 8) if self.middle else range(-128, 128)
        weights = Factor("q", (self.k, self.n), self.out_dtype, (-1,), integers)
        return Factors(factor("a", self.operands["a"], "left", (-1,)), weights)

    def inputs_for(self, factors: Factors, left: Array, right: Array) -> dict[str, Array]:
        table, zero = self.scales.shape, self.middle if self.zero_points == "subtracted" else 0
        q = right.T.astype(np.int16) + self.middle
        return self._values(left, q, np.ones(table), np.full(table, float(zero)))

    def _values(self, a: Array, q: Array, scales: Array, zeros: Array) -> dict[str, Array]:
        packed = (q[:, ::2] + 16 * q[:, 1::2]).astype(np.uint8) if self.middle else q
        return {"a": a, "q": packed, "scales": scales} | ({"zeros": zeros} if self.zeros else {})

    def formula(self, read: str, magnitude: bool = False) -> str:
        a, q, *tables = map(read.format, ("a", "q", "scales", "zeros"))
        scales, zeros = (f"by_k({x}, {self.group or self.k or 1}, {self.k})" for x in tables)
        q = f"nibbles({q}).T" if self.middle else f"{q}.T"
        less = zeros if self.zero_points == "subtracted" else str(self.middle)
        more = zeros if self.zero_points == "added" else "0"
        if magnitude:
            return f"abs({a}) @ ((abs({q}) + abs({less})) * abs({scales}) + abs({more}))"
        return f"{a} @ (({q} - {less}) * {scales} + {more})"

    def leeway(self, arithmetic: Arithmetic, values: Values, magnitude: Array) -> Array:
        """W may be made in the type of A, in two steps. A may be made int8, if that is declared."""
        error = 2.0 ** (1 - self.out_dtype.bits) * magnitude
        if arithmetic.keeps_activations:
            return error
        largest = np.abs(values["a"]).max(-1, keepdims=True, initial=0)
        steps = np.broadcast_to(largest / 127, self.a.shape)
        return np.asarray(error + self.magnitude({**values, "a": steps}))
