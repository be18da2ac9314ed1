"""A mixture of experts: any layer, with a weight for each expert and a choice for each token."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil, log2
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.arrangement import COLUMN, ROW, arranged, layout_axes
from xconform.kernels.dtypes import MOST_USED, Array, DType
from xconform.kernels.layout import Layout, round_up
from xconform.kernels.numbers import neighbours_differ
from xconform.kernels.operation import (
    OUTPUT,
    Axes,
    Factors,
    Operand,
    Recipe,
    Segments,
    Values,
    defaults_of,
)
from xconform.kernels.operations.block_scaled import BlockScaled
from xconform.kernels.operations.grouped import SPLITS, group_ends, group_traits
from xconform.kernels.operations.layer import Composed, Layer
from xconform.kernels.operations.quantized import Quantized

OWN: Axes = {
    "routing": ("top1", "top2", "top2", "top4", "top8", "top3", "offsets"),
    "experts": (4, 1, 2, 3, 8, 17, 64, 257),
    "split": SPLITS,
    "order of ids": ("", "sorted", "repeated"),
    "routing weights": (False, True),
    "sum": (False, True),
    "own inputs": (False, True),
}
# An expert's layer has scales for single rows of A, unswizzled, and a result in floating point.
_FIXED = ("scale storage", "int8 result")
_LAYERS: Axes = {**Quantized.axes, **BlockScaled.axes, "lines": ((1, 128), (1, 1))}
_SHARED = ("codebook",)  # of the weights' operands, those that all experts have in common


def routed(layer: Any, rows: Any, weights: Any, shared: Any, ids: Array, n: int) -> Array:
    """(M, top-k, N): each token through each expert that it names. An id of -1 gives zeros."""
    out = np.zeros((*ids.shape, n), rows[0].dtype)
    for expert in np.intersect1d(ids.astype(int), range(len(weights[0]))):
        tokens, slots = np.nonzero(ids == expert)
        own = [x[tokens, slots] if x.ndim == 3 else x[tokens] for x in rows]
        out[tokens, slots] = layer(*own, *(x[expert] for x in weights), *shared)
    return out


def ids_of(offsets: Array, m: int) -> Array:
    """Of rows that are sorted by expert."""
    ids = np.searchsorted(offsets, np.arange(m), "right")
    return np.asarray(np.where(ids < len(offsets), ids, -1)[:, None])


@dataclass(frozen=True)
class Routed(Composed):
    """out[t, j] = gates[t, j] * layer(A[t], weights[ids[t, j]]), perhaps summed over j.

    Each operand of the weights, and the bias, has the experts as its first dimension. `ids` is
    (M, top-k) in int32, where -1 is padding and gives zeros. The routing weights `gates` have that
    shape too, in f32. With `own_inputs`, A and its scales have a row for each of a token's experts,
    as (M, top-k, ...). The output is (M, top-k, N), or (M, N) if it is `summed`.

    With `offsets` in place of `ids`, the rows are sorted by expert, as in a grouped product.
    """

    layer: Layer
    """One expert's, with all the rows of A."""
    out: Layout
    experts: int
    gap: int
    """Elements between the matrices of two experts."""
    ids: Layout | None
    gates: Layout | None
    own_inputs: bool
    split: str
    """How the tokens are shared out. With "short", some ids are padding."""
    order: str
    """A token's ids are distinct and in any order, or "sorted", or some are "repeated"."""
    ends: tuple[int, ...] = ()
    """What `offsets` holds."""

    operation = "routed"
    dtypes = (*Quantized.dtypes, *BlockScaled.dtypes, DType.BF16, *MOST_USED[:2])
    usual_axes = common_axes = OWN | {  # type: ignore[operator]
        axis: _LAYERS[axis]
        for axis in (*Quantized.usual_axes, *BlockScaled.usual_axes)
        if axis not in _FIXED
    }
    axes = {  # noqa: RUF012
        **OWN,
        **{axis: choices for axis, choices in _LAYERS.items() if axis not in _FIXED},
        **layout_axes("ids", "gates"),
        "gap": (0, 64, 3),
    }
    helpers = (routed, ids_of, *dict.fromkeys((*Quantized.helpers, *BlockScaled.helpers)))

    @classmethod
    def build(cls, dtype: DType, recipe: Recipe) -> Self:
        chosen = {**defaults_of(OWN), **recipe}
        (m, n, k), experts, gap = chosen["size"], chosen["experts"], recipe.get("gap", 0)
        is_sorted = chosen["routing"] == "offsets"
        top_k = 1 if is_sorted else int(chosen["routing"].removeprefix("top"))
        own_inputs = chosen["own inputs"] and not is_sorted
        layer = _layer(dtype, {**recipe, "size": (m * top_k if own_inputs else m, n, k)})
        common = dtype, layer.out_dtype, layer
        if is_sorted:
            ends = group_ends(m, experts, chosen["split"], 1)
            return cls(*common, Layout.dense(m, n), experts, gap, None, None, False, "", "", ends)
        order = chosen["order of ids"] if top_k > 1 else ""
        ids, gates = (_apart(chosen, name, (m, top_k)) for name in ("ids", "gates"))
        return cls(
            *common,
            Layout.dense(m, n) if chosen["sum"] else Layout.dense(m, top_k, n),
            experts if order == "repeated" else max(experts, top_k),
            gap,
            ids,
            gates if chosen["routing weights"] else None,
            own_inputs,
            chosen["split"],
            order,
        )

    @classmethod
    def default_candidates(cls, dtype: DType) -> Iterator[Recipe]:
        if dtype in BlockScaled.dtypes:
            yield from ({"b": b, "out_dtype": i} for i in range(3) for b in (COLUMN, ROW))
        else:
            yield from Quantized.default_candidates(dtype)

    @property
    def m(self) -> int:
        return self.out.shape[0]

    @property
    def k(self) -> int:
        return self.layer.k

    @property
    def top_k(self) -> int:
        return self.ids.shape[1] if self.ids else 1

    @property
    def summed(self) -> bool:
        return len(self.out.shape) == 2

    @property
    def batch(self) -> tuple[int, ...]:
        return ()

    @property
    def flops(self) -> int:
        return 2 * self.m * self.top_k * self.n * self.k

    @property
    def matrices(self) -> tuple[int, int, int, float]:
        busy = max(min(self.experts, self.m * self.top_k), 1)
        return busy, ceil(self.m * self.top_k / busy), self.n, self.k

    @property
    def whole_matrices(self) -> int:
        return self.experts if self.ids else 1

    @cached_property
    def roles(self) -> tuple[list[str], list[str], list[str]]:
        """The layer's inputs: those with a row for a token, those of each expert, and the rest."""
        rows, weights, shared = list[str](), list[str](), list[str]()
        for name, labels in self.layer.dimensions.items():
            if name != OUTPUT:
                is_shared = name in _SHARED or name.endswith("_a")
                (rows if "m" in labels else shared if is_shared else weights).append(name)
        return rows, weights, shared

    def list_operands(self) -> Mapping[str, Operand]:
        rows, weights, _ = self.roles
        found = {}
        for name, operand in self.layer.operands.items():
            if name in weights:
                operand = operand._replace(layout=self._stacked(operand.layout), constant=True)
            elif name in rows and self.own_inputs:
                operand = operand._replace(layout=self._by_token(operand.layout))
            found[name] = operand
        del found[OUTPUT]
        if self.ids:
            found["ids"] = Operand(self.ids, DType.I32)
        else:
            found["offsets"] = Operand(Layout.dense(self.experts), DType.I32, constant=True)
        if self.gates:
            found["gates"] = Operand(self.gates, DType.F32)
        return found | {OUTPUT: Operand(self.out, self.out_dtype, unread=True)}

    def _by_token(self, rows: Layout) -> Layout:
        strides = (rows.strides[0] * self.top_k, *rows.strides)
        return Layout((self.m, self.top_k, rows.shape[1]), strides, rows.offset)

    def _stacked(self, one: Layout) -> Layout:
        reaches = (max(side, 1) * step for side, step in zip(one.shape, one.strides, strict=True))
        stride = max(reaches, default=1) + (self.gap if len(one.shape) > 1 else 0)
        return Layout((self.experts, *one.shape), (stride, *one.strides), one.offset)

    @cached_property
    def dimensions(self) -> Mapping[str, tuple[str, ...]]:
        rows, weights, _ = self.roles
        found = dict(self.layer.dimensions)
        found |= {name: ("expert", *found[name]) for name in weights}
        if self.own_inputs:
            found |= {name: ("m", "slot", found[name][1]) for name in rows}
        found |= {"ids": ("m", "slot"), "gates": ("m", "slot"), "offsets": ("expert",)}
        found[OUTPUT] = ("m", "n") if self.summed else ("m", "slot", "n")
        return {name: found[name] for name in self.operands}

    @property
    def segments(self) -> list[Segments]:
        by_expert = [Segments("m", "expert", self.ends)] if self.ends else []
        return [*by_expert, *self.layer.segments]

    @property
    def encoders(self) -> Mapping[str, Callable[[Array], Array]]:
        return {"offsets": lambda other: np.array(self.ends, other.dtype)} if self.ends else {}

    def resized(self, layouts: Mapping[str, Layout], ends: Mapping[str, tuple[int, ...]]) -> Self:
        rows, weights, shared = self.roles
        own = {name: layouts[name] for name in shared}
        own |= {name: Layout.dense(*layouts[name].shape[1:]) for name in weights}
        for name in rows:
            *lines, width = layouts[name].shape
            own[name] = Layout.dense(int(np.prod(lines)), width)
        own[OUTPUT] = Layout.dense(own["a"].shape[0], layouts[OUTPUT].shape[-1])
        return replace(
            self,
            layer=self.layer.resized(own, {"n": ends["n"]} if "n" in ends else {}),
            out=layouts[OUTPUT],
            experts=layouts[weights[0]].shape[0],
            gap=0,
            ids=layouts.get("ids"),
            gates=layouts.get("gates"),
            ends=ends.get("m", self.ends),
        )

    @property
    def undefined(self) -> tuple[slice, ...] | None:
        return np.s_[self.ends[-1] :, :] if self.ends and self.ends[-1] < self.m else None

    @property
    def calls(self) -> list[str]:
        if not self.ids:
            rest = ["a rest past the last group"] if self.undefined else []
            return ["rows sorted by expert", *rest, *self.layer.calls]
        found = [
            f"top-{self.top_k} routing",
            "routing weights" if self.gates else "no routing weights",
            "a sum over the experts" if self.summed else "a result for each expert",
            "an input for each expert" if self.own_inputs else "one input for all experts",
        ]
        if self.split in ("short", "all empty"):
            found.append("padding ids")
        if self.order == "repeated":
            found.append("repeated ids")
        return [*found, *self.layer.calls]

    @property
    def traits(self) -> list[str]:
        if self.ends:
            return [*group_traits(self.ends), *self.layer.traits]
        slots, busy = self.m * self.top_k, len(self._busy)
        kinds = {f"more than {x} experts": self.experts > x for x in (1, 2, 4, 8, 32, 128)}
        kinds |= {f"more than {x} ids": slots > x for x in (16, 64, 256, 1024, 4096)}
        kinds |= {
            "an odd number of experts": self.experts % 2 == 1,
            "several experts for a token": self.top_k > 1,
            "more experts than ids": self.experts > slots,
            "an expert with no token": busy < self.experts or self.experts > slots,
            "an expert with every token": busy <= self.top_k and self.split != "short",
            "unsorted ids": self.order != "sorted" and self.top_k > 1,
        }
        return [*(kind for kind, holds in kinds.items() if holds), *self.layer.traits]

    @property
    def _busy(self) -> Array:
        """The experts that may be named. They are at least as many as a token names."""
        everyone = np.arange(self.experts)
        idle = {
            "first empty": everyone[:1],
            "last empty": everyone[-1:],
            "most empty": np.roll(everyone, self.experts // 3),
        }.get(self.split, everyone[:0])
        return np.setdiff1d(everyone, idle[: max(self.experts - self.top_k, 0)])

    def _drawn_ids(self, rng: Generator) -> Array:
        busy, shape = self._busy, (self.m, self.top_k)
        favour = 0 if self.split == "even" else rng.standard_normal(len(busy))
        ranks = np.argsort(rng.gumbel(size=(self.m, len(busy))) + favour)[:, ::-1]
        ids = busy[ranks[:, np.arange(self.top_k) % len(busy)]]
        if self.order == "repeated":
            ids = np.where(rng.random(shape) < 0.5, ids[:, :1], ids)
        elif self.order == "sorted":
            ids = np.sort(ids)
        chance = {"short": 0.3, "all empty": 1}.get(self.split, 0)
        return np.asarray(np.where(rng.random(shape) < chance, -1, ids))

    def whole_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        """The routing weights add up to at most 1, so that a sum stays within f16's range."""
        values = self._numbers(rng, self._wide_layer.whole_numbers(rng, arithmetic))
        if self.gates:
            powers = neighbours_differ(rng, self.gates.shape, 3) + ceil(log2(self.top_k))
            values["gates"] = 2.0**-powers
        return values

    def real_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        values = self._numbers(rng, self._wide_layer.real_numbers(rng, arithmetic))
        if self.gates:
            values["gates"] = rng.uniform(0.1, 1, self.gates.shape) / self.top_k
        return values

    @cached_property
    def _wide_layer(self) -> Layer:
        """A layer with the columns of all experts side by side, whose data they share out."""
        layer, (_, weights, _) = self.layer, self.roles
        lines = next((x.ends[0] for x in layer.segments), 1) or 1
        width = self.experts * round_up(max(self.n, 1), lines)
        lengths = {"n": width, "block of n": width // lines}
        layouts = dict(layer.layouts) | {OUTPUT: Layout.dense(layer.m, width)}
        for name in weights:
            sides = zip(layer.dimensions[name], layer.layouts[name].shape, strict=True)
            layouts[name] = Layout.dense(*(lengths.get(label, side) for label, side in sides))
        return layer.resized(layouts, {"n": (lines,)} if layer.segments else {})

    def _numbers(self, rng: Generator, wide: dict[str, Array]) -> dict[str, Array]:
        rows, weights, _ = self.roles
        values = wide | {name: wide[name].reshape(self.layouts[name].shape) for name in rows}
        for name in weights:
            labels, shape = self.layer.dimensions[name], self.layouts[name].shape
            if not labels:  # a global scale
                values[name] = wide[name] / 2.0 ** neighbours_differ(rng, shape, 2)
                continue
            axis = next(i for i, label in enumerate(labels) if label in ("n", "block of n"))
            each = np.stack(np.split(wide[name], self.experts, axis))
            values[name] = each[tuple(map(slice, shape))]
        if self.ids:
            return values | {"ids": self._drawn_ids(rng)}
        return values | {"offsets": np.array(self.ends)}

    @property
    def factors(self) -> Factors | None:
        """With the same weights for each expert, and routing weights of 1."""
        plain, has_padding = self.layer.factors, "padding ids" in self.calls or self.undefined
        if not plain or has_padding or (self.top_k > 1 and (self.summed or not self.own_inputs)):
            return None
        return plain._replace(left=plain.left._replace(shape=(*self.out.shape[:-1], self.k)))

    def inputs_for(self, factors: Factors, left: Array, right: Array) -> dict[str, Array]:
        rows, weights, _ = self.roles
        values = self.layer.neutral_values(left.reshape(self.layer.m, self.k), right)
        values |= {name: values[name].reshape(self.layouts[name].shape) for name in rows}
        values |= {name: np.stack([values[name]] * self.experts) for name in weights}
        if self.ids:
            return values | {"ids": self._drawn_ids(np.random.default_rng(0))}
        return values | {"offsets": np.array(self.ends)}

    def formula(self, read: str, magnitude: bool = False) -> str:
        names = ", ".join(name for role in self.roles for name in role)
        layer = f"lambda {names}: {self.layer.formula('{}', magnitude)}"
        return self._gathered(self._each(layer, read), read)

    def _each(self, layer: str, read: str) -> str:
        lists = (f"[{', '.join(map(read.format, role))}]" for role in self.roles)
        ids = read.format("ids") if self.ids else f"ids_of({read.format('offsets')}, {self.m})"
        return f"routed({layer}, {', '.join(lists)}, {ids}, {self.n})"

    def _gathered(self, each: str, read: str) -> str:
        each = f"({each} * {read.format('gates')}[..., None])" if self.gates else each
        return f"{each}.sum(1)" if self.summed else each

    def error(self, arithmetic: Arithmetic, values: Values, whole: bool) -> Array | float:
        """Each expert's result may be rounded, and again as it is weighted and added.

        One that is past the output's range has no bound, even if the sum is within it.
        """
        roundings = (self.top_k if self.summed else 1) - 1
        if self.gates:  # a routing weight may be narrowed too. Powers of two lose nothing.
            roundings += 1 if whole else 3
        if whole and not roundings and self.layer.is_exact(arithmetic):
            return 0.0
        own: Any = partial(self._expert_error, arithmetic, whole, roundings)
        source = self._gathered(self._each("own", "{}"), "{}")
        return self._evaluated(source, {**values, "own": own})

    def _expert_error(
        self, arithmetic: Arithmetic, whole: bool, roundings: int, *operands: Array
    ) -> Array | float:
        names = (name for role in self.roles for name in role)
        values, out = dict(zip(names, operands, strict=True)), self.out_dtype
        error = self.layer.error(arithmetic, values, whole)
        if not roundings:
            return error
        sizes = np.abs(self.layer.reference(values)) + error
        error = np.where(sizes >= out.largest, np.inf, error)
        if out is DType.F32:  # one accumulator may serve all experts
            sizes = sizes + self.layer.magnitude(values)
        least = out.smallest_normal * (2.0 ** (1 - out.bits) if arithmetic.subnormals else 1)
        # That is after a routing weight, which is at least 1 / (10 top-k).
        return np.asarray(
            error + (roundings + 1) * (2.0**-out.bits * sizes + 10 * self.top_k * least)
        )


def _layer(dtype: DType, recipe: Recipe) -> Layer:
    """Experts' weights that share memory could not differ."""
    apart = {
        name: ROW
        for name in ("b", "q", "scales", "zeros", "scale_b")
        if recipe.get(name, ROW).lines != "apart"
    }
    kind = BlockScaled if dtype in BlockScaled.dtypes else Quantized
    return kind.build(dtype, {**recipe, **apart})


def _apart(recipe: Recipe, name: str, shape: tuple[int, int]) -> Layout:
    """Ids that share memory would repeat."""
    return arranged({**recipe, name: recipe.get(name, ROW)._replace(lines="apart")}, name, shape)
