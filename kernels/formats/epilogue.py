"""What a layer does to its product: it adds a bias, applies an activation, and may requantise."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from xconform.kernels.arrangement import OFFSETS, ROW, STEPPED, arranged
from xconform.kernels.dtypes import Array, DType
from xconform.kernels.formats.part import Part
from xconform.kernels.layout import Layout
from xconform.kernels.numbers import nonzero, normal
from xconform.kernels.operation import Axes, Operand, Recipe, Values

AXES: Axes = {"bias": (None, "row"), "activation": ("", "relu", "gelu", "silu")}
LAYOUTS: Axes = {"c": (ROW, STEPPED[0]), "c.offset": (0, *OFFSETS)}
GELU_FORMS = 4.8e-4  # the most by which the forms with erf and with tanh differ
STEEPEST = 1.13  # slope of any activation here


def relu(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0))


def gelu(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))))


def silu(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(x / 2)))


FUNCTIONS = {"relu": relu, "gelu": gelu, "silu": silu}


@dataclass(frozen=True)
class Epilogue(Part):
    """y = activation(product + c), with a `c` of N elements. GELU may have either usual form.

    An int8 result is y / step_out + zero_out, clamped and rounded to the nearest. Ties go any way.
    """

    c: Layout | None = None
    dtype: DType = DType.F32
    """Of the bias."""
    activation: str = ""
    step_out: Layout | None = None
    zero_out: Layout | None = None

    labels = {"c": ("n",)}  # noqa: RUF012

    @classmethod
    def build(cls, recipe: Recipe, n: int, out_dtype: DType) -> "Epilogue":
        c = arranged(recipe, "c", (n,)) if recipe.get("bias") else None
        scalar = Layout.dense() if out_dtype.is_integer else None
        dtype = out_dtype if c and not scalar else DType.F32
        return cls(c, dtype, recipe.get("activation", ""), scalar, scalar)

    @property
    def operands(self) -> dict[str, Operand]:
        found = {"c": Operand(self.c, self.dtype, constant=True)} if self.c else {}
        if self.step_out and self.zero_out:
            found["step_out"] = Operand(self.step_out, DType.F32)
            found["zero_out"] = Operand(self.zero_out, DType.I8)
        return found

    @property
    def calls(self) -> list[str]:
        needs = {"bias": self.c, self.activation: self.activation, "an int8 result": self.step_out}
        return [name for name, needed in needs.items() if needed]

    @property
    def is_smooth(self) -> bool:
        return self.activation in ("gelu", "silu")

    @property
    def is_exact(self) -> bool:
        """Whether it adds no error to that of the product."""
        return not (self.operands or self.is_smooth)

    def source(self, product: str, read: str, magnitude: bool) -> str:
        c, step, zero = map(read.format, ("c", "step_out", "zero_out"))
        if magnitude:
            y = f"{product} + abs({c})" if self.c else product
            y = f"{STEEPEST} * ({y})" if self.is_smooth else y
            return f"({y}) / {step}" if self.step_out else y
        y = f"{product} + {c}" if self.c else product
        y = f"{self.activation}({y})" if self.activation else y
        return f"(({y}) / {step} + {zero}).clip(-128, 127)" if self.step_out else y

    def bias(self, rng: Generator, whole: bool) -> dict[str, Array]:
        if not self.c:
            return {}
        return {
            "c": 4 * nonzero(rng, self.c, 7, DType.F32)
            if whole
            else normal(rng, self.c, self.dtype)
        }

    def requantising(self, rng: Generator, product: Array) -> dict[str, Array]:
        """A step at which about a fifth of the results are clamped."""
        large = np.quantile(np.abs(product), 0.8) if product.size else 0
        step = 2.0 ** np.ceil(np.log2(max(large, 32) / 128))
        return {"step_out": np.array(step), "zero_out": rng.choice([-128, -20, 0, 0, 77], ())}

    def error(
        self, values: Values, product: Array, error: Array | float, out_dtype: DType
    ) -> Array | float:
        """Of the result before its last rounding, given that of the `product`.

        Each step may round to the output's type, or overflow it, as when nothing is fused.
        """
        sizes = np.abs(product) + (np.abs(values["c"]) if self.c else 0)
        narrow = DType.F32 if self.step_out else out_dtype
        u = 2.0**-narrow.bits
        error = np.where(sizes + error >= narrow.largest, np.inf, error)
        if self.c:
            error = error + u * np.abs(product)
        if self.is_smooth:  # a GPU's exp and tanh are good to about 20 bits
            error = STEEPEST * (error + (u + 2.0**-19) * sizes)
        if self.activation == "gelu":
            error = error + GELU_FORMS * np.minimum(3 * sizes, 1)
        if self.step_out:
            error = (error + 4 * u * sizes) / values["step_out"] + 0.5 + 2.0**-14
        return error
