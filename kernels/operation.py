"""What every operation says of its problems, which is all that the engine knows of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import prod
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.dtypes import Array, DType
from xconform.kernels.layout import Layout, View

Size = tuple[int, int, int]
Axes = Mapping[str, Sequence[Any]]
"""The choices along each axis, the plain one first. One that is repeated is drawn more often."""
Recipe = Mapping[str, Any]
"""The `size` (M, N, K), and a choice along some axes. An axis that is left out is plain."""
Values = Mapping[str, Array]
"""The elements of a problem's inputs, by operand name."""

OUTPUT = "out"
OPERATIONS: dict[str, type["Product"]] = {}
"""By name, as they are imported."""


class Operand(NamedTuple):
    layout: Layout
    dtype: DType
    along: str = ""
    """Which of M, N and K its last two dimensions run along, such as "mk", if it is a factor."""
    unread: bool = False
    """Its contents must not reach the result."""
    in_output: bool = False
    """It is the output's own memory."""


class Product(ABC):
    """One problem, apart from any device and data. An operation is a frozen dataclass of these."""

    operation: ClassVar[str]
    axes: ClassVar[Axes]
    common_axes: ClassVar[Collection[str]] = ()
    """Those that open up whole code paths, and so are drawn more often."""
    usual_axes: ClassVar[Axes] = {}
    """What varies in a requirement that names nothing."""

    dtype: DType
    out_dtype: DType
    out: Layout
    """Of shape (*batch, M, N)."""

    def __init_subclass__(cls) -> None:
        OPERATIONS.setdefault(cls.operation, cls)

    @classmethod
    @abstractmethod
    def build(cls, dtype: DType, recipe: Recipe) -> Self:
        """The problem of a recipe. Choices that contradict others give way."""

    @classmethod
    def homes(cls, dtype: DType) -> Iterator[Recipe]:
        """Choices to try in turn, until a kernel takes a problem with no others."""
        yield {}

    @property
    @abstractmethod
    def k(self) -> int: ...

    @abstractmethod
    def list_operands(self) -> Mapping[str, Operand]:
        """By name, with `OUTPUT` last."""

    @abstractmethod
    def whole_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        """Inputs on which no order of summation rounds, in the kernel or in f32."""

    @abstractmethod
    def terms(self, values: Values) -> tuple[Array, Array]:
        """The product and what is added to it, in NumPy: never in torch, which is under test."""

    @abstractmethod
    def formula(self, read: str, scalar: Callable[[float], float] = float) -> str:
        """The result as NumPy source, with each operand's name put through the format `read`."""

    @property
    def calls(self) -> Collection[str]:
        """What it needs of a kernel beyond a plain product, in the words of `Capability.calls`."""
        return ()

    @property
    def traits(self) -> Iterable[str]:
        """What else a fault may depend on, beside its sizes, layouts and `calls`, in words."""
        return ()

    def call(self, views: Mapping[str, View]) -> Any:
        """What `Kernel.launch` is given."""
        return SimpleNamespace(problem=self, result=None, **views)

    def reference(self, values: Values) -> Array:
        """The result in the type of `values`, not yet rounded to the output's."""
        product, addend = self.terms(values)
        with np.errstate(all="ignore"):
            return product + addend if addend.ndim or addend else product

    def unguarded_call(self, allocate: Callable[[DType, int], Any]) -> Any:
        """A call with each operand at the start of a buffer from `allocate(dtype, count)`."""
        return self.call(
            {
                name: View(x.shape, x.strides, buffer=allocate(dtype, x.span), dtype=dtype)
                for name, (x, dtype, *_) in self.operands.items()
            }
        )

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        return self.list_operands()

    @cached_property
    def layouts(self) -> Mapping[str, Layout]:
        return {name: operand.layout for name, operand in self.operands.items()}

    def dtype_of(self, operand: str) -> DType:
        return self.operands[operand].dtype

    @property
    def allocates(self) -> bool:
        """Whether the library may allocate the result."""
        return False

    @property
    def m(self) -> int:
        return self.out.shape[-2]

    @property
    def n(self) -> int:
        return self.out.shape[-1]

    @property
    def size(self) -> Size:
        return self.m, self.n, self.k

    @property
    def batch(self) -> tuple[int, ...]:
        return self.out.shape[:-2]

    @property
    def batches(self) -> int:
        """The number of products: 1 when there is no batch."""
        return prod(self.batch)

    @property
    def flops(self) -> int:
        return 2 * self.out.size * self.k
