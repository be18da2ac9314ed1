"""One gradient of another operation's product."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt, prod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.arrangement import ALIASED, INPUTS, OFFSETS, STACKS, arranged
from xconform.kernels.dtypes import MOST_USED, Array, DType
from xconform.kernels.layout import Layout
from xconform.kernels.numbers import nonzero, normal
from xconform.kernels.operation import (
    Axes,
    Factor,
    Factors,
    Operand,
    Product,
    Recipe,
    Segments,
    Side,
    Values,
    factor,
)
from xconform.kernels.operations import dense, grouped

OWN: Axes = {
    "gradient": ("a", "b", "b", "c"),
    **dict.fromkeys(("alone", "autocast", "second forward"), (False, True)),
}
_GRAD: Axes = {
    "grad": (*INPUTS, *ALIASED * 3),
    "grad.offset": (0, *OFFSETS),
    "grad.stack": ("dense", *STACKS, "expanded"),
    "grad.uniform": (False, True),  # one number, expanded, as from `sum`
}


def _leaves(axes: Axes, *others: str) -> Axes:
    """A tensor that is to have a gradient has no elements that share memory."""
    names = (name for name in axes if name.partition(".")[0] in ("a", "b", "c", *others))
    return {x: [one for one in axes[x] if one not in (*ALIASED, "expanded")] for x in names}


def summed_to(x: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    own = (1,) * (x.ndim - len(shape)) + shape
    x = x.sum(tuple(axis for axis, side in enumerate(own) if side == 1), keepdims=True)
    return np.atleast_2d(x.reshape(shape))


@dataclass(frozen=True)
class Backward(Product):
    """out = the gradient for the operand `of`, given `grad`, the gradient of `forward`'s result.

    It has that operand's shape, with at least two dimensions. Unless it is `alone`, the other
    inputs ask for gradients too. With `autocast`, the inputs are f32: in f16 and bf16 autocast
    narrows them, and in f32 it is on around the product and off inside. With `second_forward`,
    the product is called on other inputs before the gradient is asked for.
    """

    dtype: DType
    out_dtype: DType
    forward: Any
    grad: Layout
    out: Layout
    of: str
    alone: bool
    autocast: bool
    second_forward: bool = False

    operation = "backward"
    product: ClassVar[type[Product]] = dense.Problem
    dtypes = (DType.BF16, *MOST_USED[:2], DType.C64)
    usual_axes = {**OWN, **dense.axes("batch", "bias", "alpha", "beta", "call")}  # noqa: RUF012
    common_axes = (*usual_axes, "grad")
    axes = {**usual_axes, **_GRAD, **_leaves(dense.AXES)}  # noqa: RUF012
    helpers = (summed_to, grouped.grouped)

    @classmethod
    def build(cls, dtype: DType, recipe: Recipe) -> Self:
        of = recipe.get("gradient", "a")
        bias = {"bias": recipe.get("bias") or "row"} if of == "c" else {}
        forward = cls.product.build(dtype, {**recipe, **bias, "allocate": True})
        of, shape = of if of in forward.operands else "b", forward.out.shape
        grad = arranged(recipe, "grad", shape)
        grad = Layout(shape, (0,) * len(shape)) if recipe.get("grad.uniform") else grad
        out = Layout.dense(
            *(1, 1, *forward.layouts[of].shape)[-max(len(forward.layouts[of].shape), 2) :]
        )
        autocast = recipe.get("autocast", False) and dtype in MOST_USED
        alone, out_dtype = recipe.get("alone", False), DType.F32 if autocast else dtype
        second = recipe.get("second forward", False)
        return cls(dtype, out_dtype, forward, grad, out, of, alone, autocast, second)

    @classmethod
    def default_candidates(cls, dtype: DType) -> Iterator[Recipe]:
        return cls.product.default_candidates(dtype)

    m = property(lambda self: self.forward.m)
    n = property(lambda self: self.forward.n)
    k = property(lambda self: self.forward.k)
    batch = property(lambda self: self.forward.batch)
    k_per_matrix = property(lambda self: self.forward.k_per_matrix)
    flops = property(lambda self: 3 * self.forward.flops)

    @property
    def depth(self) -> int:
        terms = prod(self.grad.shape[axis] for axis in self._summed_axes)
        return 4 * terms if self.dtype.is_complex else terms

    @property
    def _summed_axes(self) -> tuple[int, ...]:
        """The axes of `grad`, counted from the end, along which the operand `of` does not vary."""
        kept = dict(zip(self.dimensions["out"], self.out.shape, strict=True))
        labels, shape = self.dimensions["grad"], self.grad.shape
        kept |= {one.counted_by: len(one.ends) for one in self.segments}  # no sum crosses a group
        return tuple(i for i in range(-len(shape), 0) if kept.get(labels[i], 1) != shape[i])

    @cached_property
    def parts(self) -> list[dense.Problem]:
        found = []
        for part in self.forward.parts:
            shape, rows = part.out.shape, part.m * part.batches
            grad = Layout(shape, self.grad.strides[-len(shape) :], self.grad.offset)
            folded = Layout.dense(part.k, rows), Layout.dense(rows, part.n)
            pairs = {"a": [(grad, part.b.transposed())], "b": [(part.a.transposed(), grad), folded]}
            found.append(part)
            for a, b in pairs.get(self.of, ()):
                # By column, since a library may as well compute the transpose.
                out = Layout.dense(
                    *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-1], a.shape[-2]
                )
                found.append(dense.Problem(self.dtype, self.dtype, a, b, out.transposed()))
        return found

    def list_operands(self) -> Mapping[str, Operand]:
        found = {
            name: x if x.constant else x._replace(dtype=self.out_dtype, unread=False)
            for name, x in self.forward.operands.items()
            if name != "out"
        }
        out = Operand(self.out, self.out_dtype, unread=True)
        return found | {"grad": Operand(self.grad, self.dtype), "out": out}

    @cached_property
    def dimensions(self) -> Mapping[str, tuple[str, ...]]:
        forward = self.forward.dimensions
        own = forward[self.of]
        return {**forward, "grad": forward["out"], "out": own if len(own) > 1 else ("m", "n")}

    @property
    def segments(self) -> Sequence[Segments]:
        return list(self.forward.segments)

    @property
    def encoders(self) -> Mapping[str, Callable[[Array], Array]]:
        return dict(self.forward.encoders)

    def resized(self, layouts: Mapping[str, Layout], ends: Mapping[str, tuple[int, ...]]) -> Self:
        inner = {name: layouts["grad" if name == "out" else name] for name in self.forward.operands}
        forward = self.forward.resized(inner, ends)
        return replace(self, forward=forward, grad=layouts["grad"], out=layouts["out"])

    @property
    def calls(self) -> list[str]:
        return [*self.forward.calls, *["autocast"] * self.autocast]

    @property
    def traits(self) -> list[str]:
        return [*self.forward.traits, f"the gradient of {self.of.upper()}", *self._manner]

    @property
    def _manner(self) -> list[str]:
        return ["no other gradient"] * self.alone + ["a second forward call"] * self.second_forward

    def whole_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        """A library may round each product of a batch before it adds them, so sums stay small."""
        room = 2 ** min(self.dtype.bits, arithmetic.accumulator_bits - 1) // 8
        largest = min(max(isqrt(room // isqrt(self.depth + 1)), 1), 7)
        values = {}
        for place, (name, x) in enumerate(self._inputs.items()):
            values[name] = nonzero(rng, x, largest, DType.F32, place % 3)
            if self.dtype.is_complex:
                values[name] = values[name] + 1j * nonzero(rng, x, largest, DType.F32)
        if self.of != "c" and (share := room**2 / (self.depth + 1)) < 1:
            other = values["b" if self.of == "a" else "a"]
            kept = rng.random(other.shape) < share
            kept[np.s_[..., -1:] if self.of == "a" else np.s_[..., -1:, :]] = True
            other *= kept
        return self._with_constants(values)

    def real_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        values = {name: normal(rng, x, self.dtype) for name, x in self._inputs.items()}
        narrowed = {name: x.astype(self.dtype.numpy) for name, x in values.items()}
        return self._with_constants(narrowed)

    @property
    def factors(self) -> Factors | None:
        """grad @ B^H for the gradient of A, and A^H @ grad for that of B. C's is a plain sum."""
        if self.of == "c":
            return None
        batch = tuple(axis for axis in self._summed_axes if axis < -2)
        summed = (*batch, -1 if self.of == "a" else -2)

        def on(side: Side, name: str) -> Factor:  # under autocast it is narrowed first
            return factor(name, self.operands[name]._replace(dtype=self.dtype), side, summed)

        left, right = ("grad", "b") if self.of == "a" else ("a", "grad")
        plain = Factors(on("left", left), on("right", right))
        found: Factors = self.forward.gradient_factors(self.of, plain)
        return found

    def inputs_for(self, factors: Factors, left: Array, right: Array) -> dict[str, Array]:
        """The inputs that the gradient does not depend on are zero."""
        values = {name: np.zeros(layout.shape) for name, layout in self._inputs.items()}
        for one, lines in ((factors.left, left), (factors.right, right.swapaxes(-1, -2))):
            lengths = [self.layouts[one.name].shape[axis] for axis in one.summed]
            unfolded = lines.reshape(*lines.shape[:-1], *lengths)
            stored = np.moveaxis(unfolded, range(-len(lengths), 0), one.summed)
            values[one.name] = stored if one.name == "grad" else stored.conj()
        return self._with_constants(values)

    @property
    def _inputs(self) -> dict[str, Layout]:
        return {name: x.layout for name, x in self.operands.items() if not (x.constant or x.unread)}

    def _with_constants(self, values: dict[str, Array]) -> dict[str, Array]:
        ends = {"offsets": np.array(self.forward.ends)} if "offsets" in self.operands else {}
        return values | ends

    def formula(self, read: str, magnitude: bool = False) -> str:
        gradient = self.forward.gradient(self.of, read, magnitude)
        return f"summed_to({gradient}, {self.layouts[self.of].shape})"

    def settled(self, expected: Array) -> tuple[Array, Array | float]:
        """Under autocast a sum may be rounded before it is widened, or not."""
        narrow = self.out_dtype is not self.dtype
        return (expected, _inexact(expected, self.dtype)) if narrow else super().settled(expected)

    def leeway(self, arithmetic: Arithmetic, values: Values, magnitude: Array) -> Array:
        """alpha is applied to a rounded product, and a batch is added up from rounded ones.

        Under autocast the output is f32, but those were of the narrow type, perhaps subnormal.
        """
        adds_up = self.of != "c" and self.out.shape[:-2] != self.batch and len(self.batch) > 0
        size = magnitude if adds_up else np.abs(self.reference(values))
        least = self.dtype.smallest_normal * (self.batches if adds_up else 1)
        return np.asarray(2.0 ** (1 - self.dtype.bits) * (size + least))

    def __str__(self) -> str:
        grad = (f"grad {trait}" for trait in self.grad.traits())
        more = [*grad, *self._manner, *["autocast"] * self.autocast]
        return ", ".join([f"the gradient of {self.of.upper()} in {self.forward}", *more])


@dataclass(frozen=True)
class GroupedBackward(Backward):
    operation = "backward.grouped"
    product = grouped.Grouped
    dtypes = Backward.dtypes[:3]  # type: ignore[assignment]
    # What lies past the last group has no gradient that could be checked.
    usual_axes = {  # noqa: RUF012
        **grouped.OWN,
        "split": grouped.SPLITS[:-2],
        "gradient": "ab",
        "alone": OWN["alone"],
    }
    common_axes = (*usual_axes, "grad")
    axes = {**usual_axes, **_GRAD, **_leaves(grouped.Grouped.axes)}  # noqa: RUF012


def _inexact(numbers: Array, dtype: DType) -> Array:
    return np.asarray(np.abs(numbers.astype(dtype.numpy).astype(numbers.dtype) - numbers))
