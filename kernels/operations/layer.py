"""What the products share that are composed of formats and an epilogue."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.dtypes import Array, DType
from xconform.kernels.formats.epilogue import Epilogue
from xconform.kernels.layout import Layout
from xconform.kernels.operation import OUTPUT, Factors, Operand, Product, Values


@dataclass(frozen=True)
class Composed(Product):
    """On whole numbers and on real ones, its error is that of the same steps."""

    dtype: DType
    out_dtype: DType
    storing: Callable[[Array], Array] | None = field(
        default=None, kw_only=True, compare=False, repr=False
    )
    """For `custom` weights: what becomes of `b` in the kernel's own format."""

    operation = ""

    @abstractmethod
    def error(self, arithmetic: Arithmetic, values: Values, whole: bool) -> Array | float:
        """Of all steps but the sums along K and the last rounding, on values that are stored."""

    def _stored(self, values: Values) -> Values:
        return {**values, "b": self.storing(values["b"])} if self.storing else values

    def terms(self, values: Values) -> tuple[Array, Array]:
        return super().terms(self._stored(values))

    def magnitude(self, values: Values) -> Array:
        return super().magnitude(self._stored(values))

    def leeway(self, arithmetic: Arithmetic, values: Values, magnitude: Array) -> Array | float:
        return self.error(arithmetic, self._stored(values), whole=False)

    def slack(self, arithmetic: Arithmetic, values: Values) -> Array | float:
        with np.errstate(all="ignore"):
            return self.error(arithmetic, self._stored(values), whole=True)

    def settled(self, expected: Array) -> tuple[Array, Array | float]:
        return (expected, 0.0) if self.out_dtype.is_integer else super().settled(expected)

    @property
    def pickable(self) -> bool:
        """A format of the user's may share a scale between any columns."""
        return self.dtype is not DType.CUSTOM


@dataclass(frozen=True)
class Layer(Composed):
    """out = epilogue(A @ W). Its formula does not name M, so that it serves any rows of A."""

    epilogue: Epilogue = field(default=Epilogue(), kw_only=True)

    @abstractmethod
    def factor_operands(self) -> Mapping[str, Operand]:
        """Those of A and W."""

    @abstractmethod
    def product_source(self, read: str, magnitude: bool) -> str:
        """The `formula` of A @ W."""

    @abstractmethod
    def factor_numbers(
        self, rng: Generator, arithmetic: Arithmetic, whole: bool
    ) -> dict[str, Array]: ...

    def product_error(self, arithmetic: Arithmetic, values: Values, whole: bool) -> Array | float:
        """The `error` of A @ W."""
        return 0.0

    def is_exact(self, arithmetic: Arithmetic) -> bool:
        """Whether its `error` on whole numbers is 0, whatever they are."""
        return self.epilogue.is_exact

    @property
    def c(self) -> Layout | None:
        return self.epilogue.c

    @property
    def activation(self) -> str:
        return self.epilogue.activation

    def list_operands(self) -> Mapping[str, Operand]:
        out = Operand(self.out, self.out_dtype, unread=True)
        return {**self.factor_operands(), **self.epilogue.operands, OUTPUT: out}

    def formula(self, read: str, magnitude: bool = False) -> str:
        return self.epilogue.source(self.product_source(read, magnitude), read, magnitude)

    def whole_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        return self._numbers(rng, arithmetic, whole=True)

    def real_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        return self._numbers(rng, arithmetic, whole=False)

    def _numbers(self, rng: Generator, arithmetic: Arithmetic, whole: bool) -> dict[str, Array]:
        values = self.factor_numbers(rng, arithmetic, whole) | self.epilogue.bias(rng, whole)
        if self.epilogue.step_out:
            wide = {name: x.astype(np.float32) for name, x in values.items()}
            values |= self.epilogue.requantising(rng, self._product(wide))
        return values

    def _product(self, values: Values, magnitude: bool = False) -> Array:
        return self._evaluated(self.product_source("{}", magnitude), values)

    def error(self, arithmetic: Arithmetic, values: Values, whole: bool) -> Array | float:
        error, epilogue = self.product_error(arithmetic, values, whole), self.epilogue
        if epilogue.is_exact:
            return error
        return epilogue.error(values, self._product(values), error, self.out_dtype)

    def through_epilogue(self, factors: Factors | None) -> Factors | None:
        """The `factors` of the layer, given those of A @ W."""
        if not factors or self.epilogue.is_smooth or self.epilogue.step_out:
            return None
        return factors._replace(rectified=self.activation == "relu")

    def neutral_values(self, left: Array, right: Array) -> dict[str, Array]:
        values = super().neutral_values(left, right)
        return values | {"c": np.zeros(self.c.shape)} if self.c else values
