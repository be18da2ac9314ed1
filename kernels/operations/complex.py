"""The dense product in complex numbers, where any operand may be a conjugate view."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.dtypes import Array, DType
from xconform.kernels.numbers import nonzero
from xconform.kernels.operation import Axes, Factors, Product, Recipe
from xconform.kernels.operations.dense import AXES, Problem, axes

OWN: Axes = {
    **{f"conjugate {name}": (False, True) for name in ("a", "b", "c", "out")},
    "imaginary alpha": (0, 1, -2),
    "imaginary beta": (0, 2, -1),
    **axes("allocate", "batch", "bias", "alpha", "beta", "call", "inplace"),
}


@dataclass(frozen=True)
class Complex(Problem):
    """As the dense product. The memory of each operand in `conjugated` holds its conjugate."""

    conjugated: tuple[str, ...] = ()

    operation = "complex"
    dtypes = (DType.C64, DType.C128)
    usual_axes = {**OWN, **axes("a", "b")}  # noqa: RUF012
    common_axes = tuple(usual_axes)  # type: ignore[assignment]
    axes = {**OWN, **{x: AXES[x] for x in AXES if x not in ("row scales", "relaxed", "out_dtype")}}  # noqa: RUF012
    terms, magnitude = Product.terms, Product.magnitude

    @classmethod
    def build(cls, dtype: DType, recipe: Recipe) -> Self:
        dense = super().build(dtype, recipe)
        names = [name for name in dense.operands if recipe.get(f"conjugate {name}")]
        if dense.output != "given":  # in place, C is the output
            both = ["c", "out"] * (dense.output == "inplace" and "c" in names)
            names = [name for name in names if name != "out" and not (both and name == "c")] + both
        scalars = {
            name: complex(getattr(dense, name), imaginary)
            for name in ("alpha", "beta") * (bool(dense.c) and dense.form != "linear")
            if (imaginary := recipe.get(f"imaginary {name}"))
        }
        return replace(dense, conjugated=tuple(names), **scalars)  # type: ignore[arg-type]

    @property
    def depth(self) -> int:
        return 4 * self.k

    @property
    def flops(self) -> int:
        return 4 * super().flops

    @property
    def calls(self) -> list[str]:
        return [*super().calls, *["conjugate views"] * bool(self.conjugated)]

    @property
    def traits(self) -> Iterator[str]:
        yield from super().traits
        yield from (
            f"conjugate {name.upper() if name != 'out' else name}" for name in self.conjugated
        )
        yield from (f"complex {name}" for name in ("alpha", "beta") if getattr(self, name).imag)

    def whole_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        def part(name: str, pool: int) -> Array:
            return nonzero(rng, self.layouts[name], 3, DType.F32, pool % 3)

        names = enumerate(name for name in self.operands if name != "out")
        return {name: part(name, i) + 1j * part(name, i + 1) for i, name in names}

    def inputs_for(self, factors: Factors, left: Array, right: Array) -> dict[str, Array]:
        """Each conjugate view is undone. That of the output is undone in both factors."""
        values = super().inputs_for(factors, left, right)
        for name in "ab":
            if (name in self.conjugated) != ("out" in self.conjugated):
                values[name] = values[name].conj()
        return values

    def formula(self, read: str, magnitude: bool = False) -> str:
        text = super().formula(read, magnitude) if magnitude else super().formula("{{{}}}")
        views = {x: read.format(x) + ".conj()" * (x in self.conjugated) for x in "abc"}
        return (
            text
            if magnitude
            else f"({text.format(**views)})" + ".conj()" * ("out" in self.conjugated)
        )

    def __str__(self) -> str:
        return ", ".join([super().__str__(), *(f"conjugate {name}" for name in self.conjugated)])
