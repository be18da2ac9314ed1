"""A dense product with an activation, as one operator or as a compiler fuses it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.dtypes import MOST_USED, Array, DType
from xconform.kernels.formats.epilogue import GELU_FORMS, STEEPEST, gelu, relu
from xconform.kernels.operation import Axes, Factors, Product, Recipe, Values
from xconform.kernels.operations.dense import AXES, Problem, axes

ACTIVATIONS = ("relu", "gelu", "")
OWN: Axes = {
    "activation": ACTIVATIONS,
    "used twice": (False, True),
    **axes("bias", "alpha", "beta", "batch", "call", "out_dtype"),
}


@dataclass(frozen=True)
class Fused(Problem):
    """out = activation(y), plus y itself if it is `used_twice`, where y is the dense product.

    GELU may have either of its usual forms. In i8 the output is i8 too, as in torch's `matmul`.
    """

    activation: str = "relu"
    used_twice: bool = False

    operation = "fused"
    dtypes = (DType.BF16, *MOST_USED[:2], DType.I8)
    usual_axes = common_axes = OWN  # type: ignore[assignment]
    axes = {**OWN, **{x: AXES[x] for x in AXES if x.partition(".")[0] in "abc"}}  # noqa: RUF012
    helpers = (relu, gelu)
    terms, magnitude = Product.terms, Product.magnitude

    @classmethod
    def build(cls, dtype: DType, recipe: Recipe) -> Self:
        dense = super().build(dtype, {**recipe, "allocate": True})
        activation = recipe.get("activation", "relu")
        if dtype.is_integer:
            dense, activation = replace(dense, out_dtype=dtype), activation.replace("gelu", "")
        twice = bool(activation) and recipe.get("used twice", False)
        return replace(dense, activation=activation, used_twice=twice)

    @classmethod
    def default_candidates(cls, dtype: DType) -> Iterator[Recipe]:
        for activation in ACTIVATIONS:
            for more in ({}, {"call": "linear"}):
                yield {"activation": activation, "bias": "row", **more}
                yield {"activation": activation, **more}

    @property
    def calls(self) -> list[str]:
        own = [self.activation or "no activation", *["a second use"] * self.used_twice]
        return [*super().calls, *own, *["no bias"] * (not self.c)]

    def whole_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        """The product may be rounded to the inputs' type before it is widened."""
        return Problem.whole_numbers(replace(self, out_dtype=self.dtype), rng, arithmetic)

    @property
    def factors(self) -> Factors | None:
        if self.activation == "gelu" or self.used_twice:
            return None
        plain = super().factors
        return plain and plain._replace(rectified=self.activation == "relu")

    def settled(self, expected: Array) -> tuple[Array, Array | float]:
        if self.activation != "gelu":
            return expected, 0.0
        return expected, GELU_FORMS + 2.0 ** (2 - self.dtype.bits) * np.abs(expected)

    def formula(self, read: str, magnitude: bool = False) -> str:
        y = super().formula(read, magnitude)
        if magnitude:
            return f"{STEEPEST + self.used_twice} * ({y})"
        return f"{self.activation}({y})" + f" + {y}" * self.used_twice

    def leeway(self, arithmetic: Arithmetic, values: Values, magnitude: Array) -> Array:
        """The product, the sum and the activation may each be rounded, as when nothing is fused."""
        product, addend = Problem.terms(self, values)
        steps = (np.abs(product) + np.abs(addend)) * 3 * (STEEPEST + self.used_twice)
        forms = GELU_FORMS * (self.activation == "gelu")
        return np.asarray(2.0**-self.dtype.bits * steps + forms * np.minimum(steps, 1))

    def __str__(self) -> str:
        used = ", the product used twice" * self.used_twice
        return f"{self.activation or 'no activation'} after {super().__str__()}{used}"
