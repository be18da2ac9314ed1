"""A layer whose weights are quantised or sparse: a format for them, and one for its activations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.arrangement import COLUMN, arranged, layout_axes
from xconform.kernels.dtypes import MOST_USED, WEIGHT_FORMATS, Array, DType
from xconform.kernels.formats import epilogue
from xconform.kernels.formats.activations import (
    Activations,
    FloatActivations,
    Int8Activations,
    kept_bits,
)
from xconform.kernels.formats.codes import (
    HEAVY,
    K_QUANTS,
    SUPER_BLOCK,
    CodebookWeights,
    IntegerWeights,
    SuperBlockWeights,
    by_k,
    groups_along,
    nf4,
    nibbles,
)
from xconform.kernels.formats.epilogue import Epilogue
from xconform.kernels.formats.weights import (
    CustomWeights,
    FloatWeights,
    SparseWeights,
    Weights,
    two_of_four,
)
from xconform.kernels.layout import Layout, round_up
from xconform.kernels.operation import Axes, Factors, Operand, Recipe, Values, defaults_of, factor
from xconform.kernels.operations.layer import Layer

ACTIVATIONS, GROUPS = ("bf16", "f16", "f32"), (32, 64, 128, 256, 0, 16, 48)
ZEROS = ("", "added", "subtracted", "minimum")
ANY_SCALES = ("negative scales", "tiny scales")
INT8_ACTIVATIONS = (DType.W8A8, DType.W4A8)
OWN: Axes = {
    "activations": ACTIVATIONS,  # the type of the output too
    "group": GROUPS,
    "zero points": ZEROS,
    "short last group": (False, True),
    "scale values": ("", "negative", "tiny"),
    "scale type": ("", "f32", "f16", "bf16"),
    "one scale": (False, True),
    "int8 activations": ("", "by token", "by tensor"),
    "activation zero points": (False, True),
    "int8 result": (False, True),
    **epilogue.AXES,
}


@dataclass(frozen=True)
class Quantized(Layer):
    """out = epilogue(A @ W). The classes in `kernels.formats` say what the operands of each are."""

    activations: Activations
    weights: Weights
    out: Layout

    operation = "quantized"
    dtypes = WEIGHT_FORMATS
    usual_axes = common_axes = OWN
    axes = {**OWN, **layout_axes("a", "q", "scales", "zeros", "b"), **epilogue.LAYOUTS}  # noqa: RUF012
    helpers = (nibbles, by_k, nf4, two_of_four, *epilogue.FUNCTIONS.values())

    @classmethod
    def build(cls, dtype: DType, recipe: Recipe) -> Self:
        """It also takes f32, f16 and bf16 as formats of weights, for a routed product."""
        chosen = {**defaults_of(OWN), **recipe}
        floats = dtype if dtype in MOST_USED else DType(chosen["activations"])
        (m, n, _), (weights, k) = chosen["size"], _weights(dtype, chosen, floats)
        a, out_dtype = arranged(chosen, "a", (m, k)), floats
        activations: Activations = FloatActivations(a, floats)
        if dtype in MOST_USED:
            out_dtype = dtype.outputs[chosen.get("out_dtype", 0) % len(dtype.outputs)]
            # As in a dense product, whole numbers survive tf32, and probes judge the precision.
            activations = FloatActivations(a, floats, term_bits=11)
        # An int8 result needs int8 activations, and a library may take each only with the other.
        scaled = chosen["int8 activations"] or ("by tensor" if chosen["int8 result"] else "")
        if dtype in INT8_ACTIVATIONS and scaled:
            table = Layout.dense(m, 1) if scaled == "by token" else Layout.dense()
            zeros = table if chosen["activation zero points"] else None
            activations = Int8Activations(a, table, zeros)
            out_dtype = DType.I8 if chosen["int8 result"] else floats
        last = Epilogue.build(chosen, n, out_dtype)
        return cls(dtype, out_dtype, activations, weights, Layout.dense(m, n), epilogue=last)

    @classmethod
    def default_candidates(cls, dtype: DType) -> Iterator[Recipe]:
        yield {}
        yield {"b": COLUMN}
        yield {"scales": COLUMN, "zeros": COLUMN}
        for activations, zeros, group in product(ACTIVATIONS, ZEROS, GROUPS[:5]):
            yield {"activations": activations, "zero points": zeros, "group": group}

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def a(self) -> Layout:
        return self.activations.a

    def __getattr__(self, name: str) -> Any:
        """The fields of its weights, such as `q`, `scales`, `group` and `zero_points`."""
        if name.startswith("_") or name == "weights":
            raise AttributeError(name)
        return getattr(self.weights, name)

    def factor_operands(self) -> Mapping[str, Operand]:
        return {**self.activations.operands, **self.weights.operands}

    @cached_property
    def dimensions(self) -> Mapping[str, tuple[str, ...]]:
        factors = self.activations.dimensions | self.weights.dimensions
        return factors | self.epilogue.dimensions | {"out": ("m", "n")}

    def resized(self, layouts: Mapping[str, Layout], ends: Mapping[str, tuple[int, ...]]) -> Self:
        return replace(
            self,
            activations=self.activations.resized(layouts),
            weights=self.weights.resized(layouts),
            epilogue=self.epilogue.resized(layouts),
            out=layouts["out"],
        )

    @property
    def calls(self) -> list[str]:
        found = [*self.activations.calls, *self.weights.calls, *self.epilogue.calls]
        scales = self.operands.get("scales")
        if scales and scales.dtype not in (self.out_dtype, DType.I8):
            found.append(f"{scales.dtype} scales")
        return found

    @property
    def traits(self) -> list[str]:
        groups = max(self.layouts["scales"].shape[0], 1) if "scales" in self.layouts else 0
        limits = (2**power for power in range(1, 8))
        found = [f"more than {x} groups along K" for x in limits if groups > x]
        has_usual_scales = groups and self.dtype_of("scales") is self.out_dtype
        return [*found, f"{self.out_dtype} scales"] if has_usual_scales else found

    def product_source(self, read: str, magnitude: bool) -> str:
        weights = self.weights.source(read, magnitude, self.k)
        return f"{self.activations.source(read, magnitude)} @ {weights}"

    def factor_numbers(
        self, rng: Generator, arithmetic: Arithmetic, whole: bool
    ) -> dict[str, Array]:
        activations, weights = self.activations, self.weights
        if not whole:
            return activations.real_numbers(rng, arithmetic) | weights.real_numbers(rng, self.k)
        heaviest = self.k * activations.weight(arithmetic) * weights.largest
        rows = activations.whole_numbers(rng, arithmetic, heaviest < HEAVY, not weights.is_exact)
        if isinstance(activations, Int8Activations):  # 16 terms of a thin row, at full range
            heaviest = max(heaviest, min(self.k, 16) * 255 * weights.largest)
        return rows | weights.whole_numbers(rng, arithmetic, self.k, heaviest)

    def is_exact(self, arithmetic: Arithmetic) -> bool:
        moves = self.activations.moves(arithmetic, whole=True)
        return super().is_exact(arithmetic) and self.weights.is_exact and not moves

    def product_error(self, arithmetic: Arithmetic, values: Values, whole: bool) -> Array | float:
        """A may be moved to int8's steps. W may be worked out in a narrow type, in two steps."""
        error: Array | float = 0.0
        if moves := self.activations.moves(arithmetic, whole):
            steps = {"a": self.activations.steps(arithmetic, values), "zero_a": np.zeros(())}
            error = self._product({**values, **steps}, magnitude=True)
        has_own_scale = moves and isinstance(self.activations, FloatActivations)
        if has_own_scale and (added := self.weights.added_codes()):
            # Their share of the sum comes off again in f32.
            error = error + 2.0**-21 * self._product({**values, **added}, magnitude=True)
        inexact = not whole or has_own_scale or self.weights.inexact_columns(values)
        floats = DType.F32 if self.out_dtype.is_integer else self.out_dtype
        if np.any(inexact) and (bits := self.weights.bits(floats)):
            if kept_bits(arithmetic) < floats.bits:  # both factors may be truncated, as in tf32
                bits = min(bits, kept_bits(arithmetic) - 2)
            # The bound on real values has the error of the sums already.
            sums = (2 * self.k + 8) * 2.0**-arithmetic.accumulator_bits if whole else 0.0
            error = error + inexact * (2.0 ** (1 - bits) + sums) * self._product(values, True)
        return error

    @property
    def factors(self) -> Factors | None:
        a = self.operands["a"]
        weights = None if a.dtype.is_integer else self.weights.factor(self.k, a.dtype)
        return self.through_epilogue(weights and Factors(factor("a", a, "left", (-1,)), weights))

    def inputs_for(self, factors: Factors, left: Array, right: Array) -> dict[str, Array]:
        return {"a": left, **self.weights.holding(right)}


def _weights(dtype: DType, chosen: Recipe, floats: DType) -> tuple[Weights, int]:
    """And the K that they have, which may be more than was asked for."""
    _, n, k = chosen["size"]
    if dtype in (*MOST_USED, DType.CUSTOM):
        kind = CustomWeights if dtype is DType.CUSTOM else FloatWeights
        return kind(arranged(chosen, "b", (k, n)), floats), k
    if dtype is DType.SPARSE24:
        k = round_up(k, 4)
        return SparseWeights(Layout.dense(n, k // 2), Layout.dense(n, k // 4), floats), k
    weights = (
        _k_quant(dtype, chosen) if dtype in K_QUANTS else _grouped_codes(dtype, chosen, floats)
    )
    return weights, weights.k


def _grouped_codes(dtype: DType, chosen: Recipe, floats: DType) -> IntegerWeights:
    is_looked_up = dtype in (DType.NF4, DType.LUT4)
    (_, n, k), width = chosen["size"], 4 if is_looked_up else int(dtype[1])
    group, packing = 0 if chosen["one scale"] else chosen["group"], 2 if width == 4 else 1
    k = round_up(k, packing if chosen["short last group"] or not group else group)
    table = groups_along(k, group), min(n, 1) if chosen["one scale"] else n
    q, scales = arranged(chosen, "q", (n, k // packing)), arranged(chosen, "scales", table)
    kind = "" if is_looked_up else chosen["zero points"]
    zeros = arranged(chosen, "zeros", table) if kind else None
    scale_dtype = DType(chosen["scale type"] or floats)
    fields = q, scales, zeros, width, scale_dtype, group, kind, chosen["scale values"]
    if is_looked_up:
        return CodebookWeights(*fields, Layout.dense(16) if dtype is DType.LUT4 else None)
    return IntegerWeights(*fields)


def _k_quant(dtype: DType, chosen: Recipe) -> SuperBlockWeights:
    """A library packs all of it in blocks, so its operands have no layouts to choose."""
    (_, n, k), kind = chosen["size"], K_QUANTS[dtype]
    k = round_up(k, SUPER_BLOCK)
    q = Layout.dense(n, k // 2 if kind.width == 4 else k)
    table, supers = Layout.dense(k // kind.group, n), Layout.dense(k // SUPER_BLOCK, n)
    return SuperBlockWeights(
        *(q, table, table if kind.has_minimum else None, kind.width, DType.I8, kind.group),
        super_scales=supers,
        super_zeros=supers if kind.has_minimum else None,
        scale_range=kind.scales,
    )
