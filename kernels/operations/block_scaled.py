"""Both operands in fp8 or fp4, with a scale for each block of elements."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import ceil
from typing import Self

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.arrangement import COLUMN, ROW, arranged, layout_axes
from xconform.kernels.dtypes import Array, DType
from xconform.kernels.formats import epilogue
from xconform.kernels.formats.codes import nibbles
from xconform.kernels.formats.epilogue import Epilogue
from xconform.kernels.layout import Layout, round_up
from xconform.kernels.numbers import neighbours_differ, nonzero, single_terms
from xconform.kernels.operation import Axes, Factors, Operand, Recipe, Segments, defaults_of
from xconform.kernels.operations.layer import Layer

# The elements along K that share a scale, its type, and the types that A and B may have.
# Two e2m1 numbers share a byte, the first in its low half.
FORMATS = {
    DType.E4M3_BLOCK: (128, DType.F32, (DType.E4M3, DType.E5M2)),
    DType.MXFP8: (32, DType.E8M0, (DType.E4M3, DType.E5M2, DType.U8)),
    DType.MXFP4: (32, DType.E8M0, (DType.U8, DType.E4M3)),
    DType.NVFP4: (16, DType.E4M3, (DType.U8,)),
}
LINES, STORAGES = ((1, 128), (1, 1), (128, 1)), ("plain", "filled", "swizzled")
OWN: Axes = {
    "lines": LINES,
    "scale storage": STORAGES,
    "b format": (0, 1, 2),
    "out_dtype": (0, 1, 2),
    "short last block": (False, True),
    "global scales": (True, False),
    **epilogue.AXES,
}
_FINITE_E4M3 = np.r_[1:127, 129:255].astype(np.uint8)


def e2m1(packed: Array) -> Array:
    numbers = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], packed.dtype)
    return np.asarray(np.concatenate([numbers, -numbers])[nibbles(packed).astype(int)])


def unswizzled(stored: Array) -> Array:
    """cuBLAS's tiles of 128 lines by 4 blocks, each stored as 32 x 4 x 4."""
    lines, blocks = stored.shape
    tiles = stored.reshape(lines // 128, blocks // 4, 32, 4, 4)
    return tiles.transpose(0, 3, 2, 1, 4).reshape(lines, blocks)


def swizzled(table: Array) -> Array:
    """Undoes `unswizzled`. Lines are repeated to fill the last tile."""
    lines, blocks = round_up(len(table), 128), table.shape[1]
    tiles = np.resize(table, (lines // 128, 4, 32, blocks // 4, 4))
    return tiles.transpose(0, 3, 2, 1, 4).reshape(lines, blocks)


def _usual(table: Layout, lines: int, block: int) -> Layout:
    """Hopper keeps a table for single lines by column, and any other lies by row."""
    by_column = block == 128 and lines == 1
    return arranged({"table": COLUMN if by_column else ROW}, "table", table.shape)


def scaled(elements: Array, scales: Array, lines: int, block: int) -> Array:
    rows, columns = map(np.arange, elements.shape)
    return np.asarray(elements * scales[rows // lines][:, columns // block])


@dataclass(frozen=True)
class BlockScaled(Layer):
    """out = epilogue((A * its scales) @ (B * its scales)), with two global scales in nvfp4.

    A is (M, K) and B is (K, N), with K halved in fp4. A table of scales has a row for each `lines`
    rows of A or columns of B, and a column for each block along K. If `storage` is `filled`, a
    table for 128 lines has columns of NaN up to a multiple of 4. If it is `swizzled`, each table
    is filled to whole tiles, and laid out as `unswizzled` reads it.
    """

    b_dtype: DType
    a: Layout
    b: Layout
    scale_a: Layout
    scale_b: Layout
    out: Layout
    lines: tuple[int, int]
    storage: str
    has_globals: bool

    operation = "block-scaled"
    dtypes = tuple(FORMATS)
    usual_axes = common_axes = OWN
    axes = {**OWN, **layout_axes("a", "b", "scale_a", "scale_b"), **epilogue.LAYOUTS}  # noqa: RUF012
    helpers = (nibbles, e2m1, unswizzled, scaled, *epilogue.FUNCTIONS.values())

    @classmethod
    def build(cls, dtype: DType, recipe: Recipe) -> Self:
        chosen = {**defaults_of(OWN), **recipe}
        (m, n, k), (block, _, elements) = chosen["size"], FORMATS[dtype]
        k, wide = round_up(k, 2 if chosen["short last block"] else block), block == 128
        types = elements[0], elements[chosen["b format"] % len(elements)]
        a_k, b_k = (k // 2 if one is DType.U8 else k for one in types)
        lines, storage = chosen["lines"] if wide else (1, 1), chosen["scale storage"]
        if storage == ("swizzled" if wide else "filled") or (wide and lines == (1, 1)):
            storage = "plain"

        def table(name: str, side: int, share: int) -> Layout:
            rows, blocks = ceil(side / share), ceil(k / block)
            if storage == "swizzled":
                return Layout.dense(round_up(rows, 128), round_up(blocks, 4))
            filled = storage == "filled" and share > 1
            layout = arranged(chosen, name, (rows, round_up(blocks, 4) if filled else blocks))
            usual = replace(_usual(layout, share, block), offset=layout.offset)
            return usual if chosen.get(name, ROW) == ROW else layout

        out_dtype = dtype.outputs[chosen["out_dtype"]]
        return cls(
            dtype,
            out_dtype,
            types[1],
            arranged(chosen, "a", (m, a_k)),
            arranged(chosen, "b", (b_k, n)),
            table("scale_a", m, lines[0]),
            table("scale_b", n, lines[1]),
            Layout.dense(m, n),
            lines,
            storage,
            dtype is DType.NVFP4 and chosen["global scales"],
            epilogue=Epilogue.build(chosen, n, out_dtype),
        )

    @classmethod
    def default_candidates(cls, dtype: DType) -> Iterator[Recipe]:
        names = ("global scales", "lines", "out_dtype", "scale storage", "b")
        for choices in product((True, False), LINES, range(3), STORAGES, (COLUMN, ROW)):
            yield dict(zip(names, choices, strict=True))

    @property
    def k(self) -> int:
        return self.a.shape[-1] * (1 + (self.a_dtype is DType.U8))

    @property
    def a_dtype(self) -> DType:
        return FORMATS[self.dtype][2][0]

    @property
    def block(self) -> int:
        return FORMATS[self.dtype][0]

    def factor_operands(self) -> Mapping[str, Operand]:
        kind = FORMATS[self.dtype][1]
        found = {"a": Operand(self.a, self.a_dtype, "mk"), "b": Operand(self.b, self.b_dtype, "kn")}
        found |= {"scale_a": Operand(self.scale_a, kind), "scale_b": Operand(self.scale_b, kind)}
        for name in ("global_a", "global_b") * self.has_globals:
            found[name] = Operand(Layout.dense(), DType.F32)
        return found

    @cached_property
    def dimensions(self) -> Mapping[str, tuple[str, ...]]:
        found: dict[str, tuple[str, ...]] = dict.fromkeys(self.operands, ())
        for name, side, lines in zip("ab", "mn", self.lines, strict=True):
            found[f"scale_{name}"] = (side if lines == 1 else f"block of {side}", "block of k")
        found |= self.epilogue.dimensions
        return found | {"a": ("m", "k"), "b": ("k", "n"), "out": ("m", "n")}

    @property
    def segments(self) -> list[Segments]:
        return [
            Segments(side, f"block of {side}", [*range(lines, length, lines), length])
            for side, length, lines in zip("mn", self.out.shape, self.lines, strict=True)
            if lines > 1
        ]

    @property
    def encoders(self) -> Mapping[str, Callable[[Array], Array]]:
        return dict.fromkeys(("scale_a", "scale_b"), swizzled) if self.storage == "swizzled" else {}

    def resized(self, layouts: Mapping[str, Layout], ends: Mapping[str, tuple[int, ...]]) -> Self:
        """Its tables are never swizzled, since that would take whole tiles of lines."""
        rows, columns = (ends[side][0] if side in ends else 1 for side in "mn")
        return replace(
            self,
            a=layouts["a"],
            b=layouts["b"],
            scale_a=layouts["scale_a"],
            scale_b=layouts["scale_b"],
            out=layouts["out"],
            epilogue=self.epilogue.resized(layouts),
            lines=(rows, columns),
            storage="plain" if self.storage == "swizzled" else self.storage,
        )

    @property
    def calls(self) -> list[str]:
        blocks = " by ".join(f"{lines}x{self.block}" for lines in self.lines)
        whole_fours = all(x.shape[1] % 4 == 0 for x, n in self._tables if n > 1)
        needs = {
            f"{blocks} blocks": True,
            "swizzled scales": self.storage == "swizzled",
            "unswizzled scales": self.storage != "swizzled",
            "scales filled with NaN": any(
                x.shape[1] * self.block >= self.k + self.block for x, n in self._tables if n > 1
            ),
            "128x128 scales not in fours": not whole_fours,
            f"B in {'e2m1' if self.b_dtype is DType.U8 else self.b_dtype}": self.b_dtype
            is not self.a_dtype,
            "odd scale strides": any(x != _usual(x, n, self.block) for x, n in self._tables),
            "a short last block": self.k % self.block,
            "global scales": self.has_globals,
            "no global scales": self.dtype is DType.NVFP4 and not self.has_globals,
        }
        return [*(name for name, needed in needs.items() if needed), *self.epilogue.calls]

    @property
    def _tables(self) -> list[tuple[Layout, int]]:
        return list(zip((self.scale_a, self.scale_b), self.lines, strict=True))

    def factor_numbers(
        self, rng: Generator, arithmetic: Arithmetic, whole: bool
    ) -> dict[str, Array]:
        """Only the scales are ever arbitrary, so no block's own sum rounds, even in 14 bits."""
        values = self._whole_numbers(rng)
        scales = {} if whole else {name: x for name, x in values.items() if name not in "ab"}
        return values | {name: x * rng.uniform(1, 2, x.shape) for name, x in scales.items()}

    def _whole_numbers(self, rng: Generator) -> dict[str, Array]:
        """The scales of one operand are tiny, and those of the other make up for it."""
        values, tilt = {}, int(rng.integers(-1, 2)) * (5 if self.dtype is DType.NVFP4 else 30)
        varied = rng.choice(list("ab"))
        for name, (table, lines), sign in zip("ab", self._tables, (1, -1), strict=True):
            layout, dtype, *_ = self.operands[name]
            if dtype is DType.U8:
                values[name] = rng.integers(256, size=layout.shape, dtype=np.uint8)
            else:
                values[name] = nonzero(rng, layout, 3, dtype, pool=1 + (name == "b"))
                if name == varied and not layout.overlaps:
                    lines_of = values[name].T if name == "b" else values[name]
                    every = _FINITE_E4M3.view(DType.E4M3.numpy).astype(np.float32)
                    single_terms(rng, lines_of, every.astype(dtype.numpy))
            scales = 2.0 ** (neighbours_differ(rng, table.shape, 3) + sign * tilt - 3)
            if self.storage == "swizzled":
                places = unswizzled(np.arange(table.size).reshape(table.shape))
                scales.flat[places.ravel()] = scales.flatten()
            elif lines > 1 and not table.overlaps:
                scales[:, ceil(self.k / self.block) :] = np.nan
            values[f"scale_{name}"] = scales
            if self.has_globals:
                values[f"global_{name}"] = np.array(rng.choice([2.0, 4.0]) ** sign / (3 + sign))
        return values

    @property
    def factors(self) -> Factors | None:
        """None in fp4, whose elements are packed codes for a few numbers."""
        is_packed = DType.U8 in (self.a_dtype, self.b_dtype)
        return None if is_packed else self.through_epilogue(super().factors)

    def inputs_for(self, factors: Factors, left: Array, right: Array) -> dict[str, Array]:
        values = {"a": left, "b": right}
        for name, (table, lines) in zip(("scale_a", "scale_b"), self._tables, strict=True):
            if lines > 1 and not table.overlaps:
                values[name] = np.ones(table.shape)
                values[name][:, ceil(self.k / self.block) :] = np.nan
        return values

    def product_source(self, read: str, magnitude: bool) -> str:
        factors = []
        for name, lines in zip("ab", self.lines, strict=True):
            elements, table = read.format(name) + ".T" * (name == "b"), read.format(f"scale_{name}")
            elements = f"e2m1({elements})" if self.dtype_of(name) is DType.U8 else elements
            table = f"unswizzled({table})" if self.storage == "swizzled" else table
            numbers = f"scaled({elements}, {table}, {lines}, {self.block})"
            factors.append(f"abs({numbers})" if magnitude else numbers)
        scalars = (f" * {read.format(name)}" for name in self.operands if "global" in name)
        return f"{factors[0]} @ {factors[1]}.T{''.join(scalars)}"
