"""Several products in one call, as a mixture of experts makes them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from random import Random
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.arrangement import COLUMN, ROW, STACKS, arranged, layout_axes
from xconform.kernels.dtypes import MOST_USED, Array, DType
from xconform.kernels.layout import Layout
from xconform.kernels.numbers import neighbours_differ, nonzero, normal
from xconform.kernels.operation import (
    Axes,
    Factors,
    Operand,
    Product,
    Recipe,
    Segments,
    defaults_of,
)
from xconform.kernels.operations.dense import Problem

SPLITS = ("uneven", "even", "first empty", "last empty", "most empty", "all empty", "short")
OWN: Axes = {
    "ragged": ("M", "N", "K", "K", ""),
    "groups": (2, 1, 3, 4, 5, 8, 17, 64, 257),
    "split": SPLITS,
    "ends": (16, 1, 1, 8),  # what each but the last is a multiple of
}
_STACKS: Axes = {f"{name}.stack": ("dense", *STACKS[:3]) for name in "ab"}
# How each factor's gradient is ragged, by how the product is.
_GRADIENTS = {"M": ("M", "K"), "N": ("K", "N"), "K": ("N", "M"), "": ("", "")}
_CUTS = {"M": "rows", "N": "columns", "K": "depth"}


def grouped(a: Array, b: Array, ends: Any, ragged: str) -> Array:
    if not ragged:
        return np.asarray(a @ b)
    count = (len(ends),) * (ragged == "K")
    out, start = np.zeros((*count, a.shape[-2], b.shape[-1]), np.result_type(a, b)), 0
    for group, end in enumerate(map(int, ends)):
        x, y = (factor[group] if factor.ndim == 3 else factor for factor in (a, b))
        if ragged == "M":
            out[start:end] = x[start:end] @ y
        elif ragged == "N":
            out[:, start:end] = x @ y[:, start:end]
        else:
            out[group] = x[:, start:end] @ y[start:end]
        start = end
    return out


@dataclass(frozen=True)
class Grouped(Product):
    """One dimension is cut into groups at `ends`, which the operand `offsets` holds in int32.

    | `ragged` | A         | B         | out       |
    | M        | (M, K)    | (G, K, N) | (M, N)    |
    | N        | (G, M, K) | (K, N)    | (M, N)    |
    | K        | (M, K)    | (K, N)    | (G, M, N) |
    | none     | (G, M, K) | (G, K, N) | (G, M, N) |

    What lies past the last end is not read, and in the output is undefined. fp8 has a scale for
    each row of A and column of B, in each group that shares it: (.., M, 1) and (.., 1, N).
    """

    dtype: DType
    out_dtype: DType
    a: Layout
    b: Layout
    out: Layout
    ragged: str
    ends: tuple[int, ...]
    offsets: Layout | None

    operation = "grouped"
    dtypes = (DType.BF16, *MOST_USED[:2], DType.E4M3, DType.E4M3FNUZ)
    usual_axes = common_axes = OWN
    axes = {**OWN, **layout_axes("a", "b", "offsets"), **_STACKS}  # noqa: RUF012
    helpers = (grouped,)

    @classmethod
    def build(cls, dtype: DType, recipe: Recipe) -> Self:
        chosen = {**defaults_of(OWN), **recipe}
        (m, n, k), ragged, count = chosen["size"], chosen["ragged"], chosen["groups"]
        a, b, out = ((count,) * (ragged in (side, "")) for side in "NMK")
        ends = group_ends(
            {"M": m, "N": n, "K": k}.get(ragged, 0), count, chosen["split"], chosen["ends"]
        )
        return cls(
            dtype,
            dtype.outputs[0],
            arranged(chosen, "a", (*a, m, k)),
            arranged(chosen, "b", (*b, k, n)),
            Layout.dense(*out, m, n),
            ragged,
            ends,
            arranged(chosen, "offsets", (count,)) if ragged else None,
        )

    @classmethod
    def default_candidates(cls, dtype: DType) -> Iterator[Recipe]:
        for ragged, a, b in product("MKN", (ROW, COLUMN), (ROW, COLUMN)):
            yield {"ragged": ragged, "a": a, "b": b}

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * (1 if self.ragged else len(self.ends))

    @property
    def k_per_matrix(self) -> float:
        return self.k / len(self.ends) if self.ragged == "K" else self.k

    @property
    def _length(self) -> int:
        return self.size["MNK".index(self.ragged)] if self.ragged else 0

    @property
    def undefined(self) -> tuple[slice, ...] | None:
        return self._past("MN") if self.ragged != "K" and self.ends[-1] < self._length else None

    def _past(self, sides: str) -> tuple[slice, ...]:
        return tuple(slice(self.ends[-1] * (side == self.ragged), None) for side in sides)

    @cached_property
    def parts(self) -> list[Problem]:
        found = []
        for length in {end - start for start, end in pairwise((0, *self.ends))}:
            sides = dict(zip("MNK", self.size, strict=True)) | {self.ragged: length}
            a, b, out = (
                Layout((sides[rows], sides[columns]), x.strides[-2:], x.offset)
                for x, (rows, columns) in ((self.a, "MK"), (self.b, "KN"), (self.out, "MN"))
            )
            found.append(Problem(self.dtype, self.out_dtype, a, b, out))
        return found

    def list_operands(self) -> Mapping[str, Operand]:
        found = {"a": Operand(self.a, self.dtype, "mk"), "b": Operand(self.b, self.dtype, "kn")}
        if self.offsets:
            found["offsets"] = Operand(self.offsets, DType.I32, constant=True)
        if self.dtype.is_fp8:
            a, b = ((len(self.ends),) * (self.ragged != side) for side in "MN")
            found["scale_a"] = Operand(Layout.dense(*a, self.m, 1), DType.F32)
            found["scale_b"] = Operand(Layout.dense(*b, 1, self.n), DType.F32)
        return found | {"out": Operand(self.out, self.out_dtype, unread=True)}

    @cached_property
    def dimensions(self) -> Mapping[str, tuple[str, ...]]:
        matrices = {"a": "mk", "b": "kn", "scale_a": "mk", "scale_b": "kn", "out": "mn"}
        return {
            name: ("group", *matrices[name])[-len(x.shape) :] if name in matrices else ("group",)
            for name, x in self.layouts.items()
        }

    @property
    def segments(self) -> list[Segments]:
        return [Segments(self.ragged.lower(), "group", self.ends)] if self.ragged else []

    @property
    def encoders(self) -> Mapping[str, Callable[[Array], Array]]:
        return {"offsets": lambda other: np.array(self.ends, other.dtype)} if self.ragged else {}

    def resized(self, layouts: Mapping[str, Layout], ends: Mapping[str, tuple[int, ...]]) -> Self:
        a, b, out = layouts["a"], layouts["b"], layouts["out"]
        own = ends.get(self.ragged.lower(), self.ends) if self.ragged else self.ends[: out.shape[0]]
        return replace(self, a=a, b=b, out=out, ends=own, offsets=layouts.get("offsets"))

    @property
    def calls(self) -> list[str]:
        steps = [
            self.layouts[name].strides[sides.index(self.ragged) - 2] * self.dtype_of(name).itemsize
            for name, sides in (("a", "MK"), ("b", "KN"), ("out", "MN"))
            if self.ragged and self.ragged in sides
        ]
        needs = {
            f"ragged in {self.ragged}" if self.ragged else "equal groups": True,
            "group sizes that 16 does not divide": any(end % 16 for end in self.ends),
            "groups that start off 16 bytes": any(
                x * y % 16 for x in steps for y in self.ends[:-1]
            ),
            "a rest past the last group": self.ends[-1] < self._length,
        }
        return [name for name, needed in needs.items() if needed]

    @property
    def traits(self) -> list[str]:
        return group_traits(self.ends, bool(self.ragged))

    def whole_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        largest = 1 if self.dtype.is_fp8 or self.k > 2**16 else 2
        a, b = (nonzero(rng, x, largest, self.dtype, i) for i, x in ((1, self.a), (2, self.b)))
        scales = ((name, x.shape) for name, x in self.layouts.items() if "scale" in name)
        values = {name: 2.0 ** (neighbours_differ(rng, shape, 3) - 1) for name, shape in scales}
        return self._values(a, b) | values

    def real_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        a, b = normal(rng, self.a, self.dtype), normal(rng, self.b, self.dtype)
        scales = ((name, x.shape) for name, x in self.layouts.items() if "scale" in name)
        return self._values(a, b) | {name: rng.uniform(0.3, 1.7, shape) for name, shape in scales}

    @property
    def factors(self) -> Factors | None:
        plain = super().factors
        return plain and plain._replace(segments=self._cut(self.ragged))

    def _cut(self, ragged: str) -> Segments | None:
        return Segments(_CUTS[ragged], "group", self.ends) if ragged else None

    def inputs_for(self, factors: Factors, left: Array, right: Array) -> dict[str, Array]:
        values = {"a": left, "b": right}
        if self.ragged:
            values["offsets"] = np.array(self.ends)
        return values

    def _values(self, a: Array, b: Array) -> dict[str, Array]:
        for factor, layout, sides in ((a, self.a, "MK"), (b, self.b, "KN")):
            if self.ragged and self.ragged in sides and not layout.overlaps:
                factor[self._past(sides)] = np.nan
        return {"a": a, "b": b} | ({"offsets": np.array(self.ends)} if self.ragged else {})

    def formula(self, read: str, magnitude: bool = False) -> str:
        scaled = "({} * {})" if self.dtype.is_fp8 else "({})"
        a, b = (
            "abs" * magnitude + scaled.format(read.format(x), read.format(f"scale_{x}"))
            for x in "ab"
        )
        return f"grouped({a}, {b}, {self.ends}, {self.ragged!r})"

    def __str__(self) -> str:
        ends = ", ".join(map(str, self.ends[:8])) + ", ..." * (len(self.ends) > 8)
        return f"{super().__str__()}, {len(self.ends)} groups" + f" ending at {ends}" * bool(
            self.ragged
        )

    def gradient_factors(self, name: str, plain: Factors) -> Factors:
        """Those of the gradient of `name`, from what they would be without groups."""
        return plain._replace(segments=self._cut(_GRADIENTS[self.ragged][name == "b"]))

    def gradient(self, name: str, read: str, magnitude: bool) -> str:
        a, b, grad = (f"{'abs' * magnitude}({read.format(x)})" for x in ("a", "b", "grad"))
        left, right = (grad, f"{b}.swapaxes(-1, -2)")
        if name == "b":
            left, right = f"{a}.swapaxes(-1, -2)", grad
        return f"grouped({left}, {right}, {self.ends}, {_GRADIENTS[self.ragged][name == 'b']!r})"


def group_traits(ends: tuple[int, ...], ragged: bool = True) -> list[str]:
    count, sizes = len(ends), [b - a for a, b in pairwise((0, *ends))]
    kinds = {f"more than {x} groups": count > x for x in (1, 2, 4, 8, 32, 128)}
    kinds["an odd number of groups"] = count % 2 == 1
    if ragged:
        kinds |= {"an empty group": 0 in sizes, "only empty groups": not any(sizes)}
        kinds |= {"the first group empty": not sizes[0], "the last group empty": not sizes[-1]}
        kinds["a group after an empty one"] = any(b and not a for a, b in pairwise(sizes))
        kinds["a group of 1"] = 1 in sizes
        for x in (8, 16, 32, 64, 128, 256):
            kinds[f"a group of fewer than {x}"] = any(0 < size < x for size in sizes)
            kinds[f"a group of more than {x}"] = max(sizes) > x
    return [kind for kind, holds in kinds.items() if holds]


def group_ends(length: int, count: int, split: str, multiple: int) -> tuple[int, ...]:
    random = Random(count)  # the same shares at every length, so that a problem can be shrunk
    shares = [1.0 if split == "even" else random.expovariate(1) + 0.1 for _ in range(count)]
    empty = {"first empty": [0], "last empty": [count - 1], "all empty": range(count)}
    for group in {**empty, "most empty": (g for g in range(count) if g % 4 != 1)}.get(split, ()):
        shares[group] = 0
    shares[-1] = shares[-1] or float(split != "all empty" and not any(shares))
    total = (sum(shares) or 1) * (1.5 if split == "short" else 1)
    parts = np.cumsum(shares) / total
    return tuple(length if x > 0.999999 else int(x * length) // multiple * multiple for x in parts)
