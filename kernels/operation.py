"""What every operation says of its problems, which is all that the engine knows of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.dtypes import Array, DType, widen
from xconform.kernels.layout import Layout, View
from xconform.kernels.numbers import normal

Size = tuple[int, int, int]
Axes = Mapping[str, Sequence[Any]]
"""The choices along each axis, the plain one first. One that is repeated is drawn more often."""
Recipe = Mapping[str, Any]
"""The `size` (M, N, K), and a choice along some axes. An axis that is left out is plain."""
Values = Mapping[str, Array]
"""The elements of a problem's inputs, by operand name."""
Side = Literal["left", "right"]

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
    constant: bool = False
    """A weight, or the like: it may be packed once, before the first launch."""


class Segments(NamedTuple):
    """A dimension is cut into runs of lines that share something, such as a weight or a scale."""

    along: str
    """The label of the dimension that is cut."""
    counted_by: str
    """The label of the dimension that has one entry for each run."""
    ends: Sequence[int]


class Factor(NamedTuple):
    """One side of the sum that makes the output."""

    name: str
    """The operand that holds it."""
    shape: tuple[int, ...]
    """As a stack of matrices: (..., rows, depth) on the left, and (..., depth, columns)."""
    dtype: DType
    """The type in which its elements are multiplied."""
    summed: tuple[int, ...]
    """The operand's axes that are summed over, counted from the end. The last is one of its
    matrix. Any others are of a batch, whose products a library may round before it adds them."""
    integers: range | None = None
    """The numbers that it can hold, unless it is in floating point."""


class Factors(NamedTuple):
    """With `Product.neutral_values`, the output is `left @ right` but for what is said here."""

    left: Factor
    right: Factor
    gain: float = 1.0
    """The product is multiplied by a number of this size, such as alpha."""
    rectified: bool = False
    """It then goes through ReLU."""
    segments: Segments | None = None
    """Where it is one product for each group. They cut "rows", "columns" or "depth"."""


def factor(name: str, operand: Operand, side: Side, summed: tuple[int, ...]) -> Factor:
    """`operand` as the factor on that `side`, with its `summed` axes joined into one depth."""
    shape, dtype = operand.layout.shape, operand.dtype
    *batch, lines = (shape[axis] for axis in range(-len(shape), 0) if axis not in summed)
    depth = prod(shape[axis] for axis in summed)
    matrix = (lines, depth) if side == "left" else (depth, lines)
    integers = range(-(2**dtype.bits), 2**dtype.bits) if dtype.is_integer else None
    return Factor(name, (*batch, *matrix), dtype, summed, integers)


def labelled(layout: Layout, last: Sequence[str]) -> tuple[str, ...]:
    """A label for each dimension: `last` for those of a matrix, and a batch's before them.

    Batches are counted from the right, as in broadcasting.
    """
    rank = len(layout.shape)
    batch = (f"batch {place}" for place in range(rank - 2, 0, -1))
    return (*batch, *last[max(2 - rank, 0) :])


class Product(ABC):
    """One problem, apart from any device and data. An operation is a frozen dataclass of these."""

    operation: ClassVar[str]
    dtypes: ClassVar[Sequence[DType]] = ()
    """Those that it is checked in, the most usual first."""
    axes: ClassVar[Axes]
    common_axes: ClassVar[Collection[str]] = ()
    """Those that open up whole code paths, and so are drawn more often."""
    usual_axes: ClassVar[Axes] = {}
    """What varies in a requirement that names nothing."""
    helpers: ClassVar[Sequence[Callable[..., Array]]] = ()
    """The NumPy functions that `formula` calls. A reproducer gets their source."""
    broadcasts: ClassVar[bool] = False
    """Whether its formula broadcasts the batches of its inputs against each other."""

    dtype: DType
    out_dtype: DType
    out: Layout
    """Of shape (*batch, M, N)."""
    relaxed: bool = False
    """Whether a faster, less precise reduction is allowed."""

    def __init_subclass__(cls) -> None:
        if cls.operation:
            OPERATIONS.setdefault(cls.operation, cls)

    @classmethod
    @abstractmethod
    def build(cls, dtype: DType, recipe: Recipe) -> Self:
        """The problem of a recipe. Choices that contradict others give way."""

    @classmethod
    def default_candidates(cls, dtype: DType) -> Iterator[Recipe]:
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

    def real_numbers(self, rng: Generator, arithmetic: Arithmetic) -> dict[str, Array]:
        """Inputs for the derived bound."""
        inputs = ((name, x) for name, x in self.operands.items() if name != OUTPUT)
        return {name: normal(rng, x.layout, x.dtype) for name, x in inputs}

    @property
    def factors(self) -> Factors | None:
        """None if no inputs make the output a plain product of two freely chosen matrices."""
        names = {operand.along: name for name, operand in self.operands.items()}
        if "mk" not in names or "kn" not in names:
            return None
        left, right = names["mk"], names["kn"]
        return Factors(
            factor(left, self.operands[left], "left", (-1,)),
            factor(right, self.operands[right], "right", (-2,)),
        )

    def neutral_values(self, left: Array, right: Array) -> dict[str, Array]:
        """All inputs, such that the `factors` hold `left` and `right` and the others do nothing.

        Each is broadcast to its factor's shape, and is not yet rounded to its type.
        """
        if not (factors := self.factors):
            raise ValueError(f"{self} is not a plain product of two factors")
        left, right = _filled(factors.left, left), _filled(factors.right, right)
        inputs = (name for name in self.operands if name != OUTPUT)
        ones = {name: np.ones(self.layouts[name].shape) for name in inputs}
        return ones | self.inputs_for(factors, left, right)

    def inputs_for(self, factors: Factors, left: Array, right: Array) -> dict[str, Array]:
        """The operands that hold these factors, and any other whose neutral value is not 1."""
        return {factors.left.name: left, factors.right.name: right}

    @abstractmethod
    def formula(self, read: str, magnitude: bool = False) -> str:
        """The result as NumPy source, with each operand's name put through the format `read`.

        With `magnitude`, the sum of the absolute values of its terms. An operation may ignore that
        where the absolute values of the inputs give this sum, or its negative.
        """

    def terms(self, values: Values) -> tuple[Array, Array]:
        """The product and what is added to it, in NumPy: never in torch, which is under test."""
        return self._evaluated(self.formula("{}"), values), np.zeros(())

    def magnitude(self, values: Values) -> Array:
        """For each output, the sum of the absolute values of the terms of the product."""
        return np.asarray(np.abs(self._evaluated(self.formula("abs({})", magnitude=True), values)))

    def _evaluated(self, source: str, values: Values) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(eval(source, {x.__name__: x for x in self.helpers}, dict(values)))

    def settled(self, expected: Array) -> tuple[Array, Array | float]:
        """On whole numbers, the output for an exact result, and how far it may be off."""
        with np.errstate(over="ignore"):
            return widen(expected.astype(self.out_dtype.numpy), np.float32), 0.0

    def slack(self, arithmetic: Arithmetic, values: Values) -> Array | float:
        """On whole numbers, the error of steps that cannot be exact, less the last rounding."""
        return 0.0

    def leeway(self, arithmetic: Arithmetic, values: Values, magnitude: Array) -> Array | float:
        """On real numbers, the error of steps other than the sum and the last rounding."""
        return 0.0

    @cached_property
    def parts(self) -> Sequence[Any]:
        """The dense products that a library may make of it, and whose known bugs it then has."""
        return ()

    @property
    def depth(self) -> int:
        """The most terms in one sum."""
        return self.k

    @property
    def k_per_matrix(self) -> float:
        """The mean share of K that one matrix of the batch takes: all, unless K is cut up."""
        return self.k

    @property
    def matrices(self) -> tuple[int, int, int, float]:
        """How many products a kernel makes of it, and the M, N and K of each on average."""
        return self.batches, self.m, self.n, self.k_per_matrix

    @property
    def pickable(self) -> bool:
        """Whether each output depends on only one row and one column of the operands."""
        return True

    @property
    def whole_matrices(self) -> int:
        """How many weights a small problem must keep, of those that any row may choose from."""
        return 1

    @cached_property
    def dimensions(self) -> Mapping[str, tuple[str, ...]]:
        """By operand, a label for each dimension. Those that run together have the same label.

        A dimension of length 1 may be broadcast along its label. Unless an operation says
        otherwise, an operand that is not a factor lies as the output does.
        """
        return {name: labelled(x.layout, x.along or "mn") for name, x in self.operands.items()}

    @property
    def segments(self) -> Sequence[Segments]:
        return ()

    @property
    def encoders(self) -> Mapping[str, Callable[[Array], Array]]:
        """For each operand that is more than a selection of lines from a `resized` problem's,
        the function that makes it of those lines."""
        return {}

    def resized(self, layouts: Mapping[str, Layout], ends: Mapping[str, tuple[int, ...]]) -> Self:
        """The same operation on operands of these layouts, which agree as `dimensions` says.

        `ends` has the new ends of any `segments` that change, by the label that they cut. They
        are evenly spaced. By default each layout is in a field that is named for its operand.
        """
        return replace(self, **layouts)  # type: ignore[type-var]

    @property
    def undefined(self) -> tuple[slice, ...] | None:
        """The part of the output that may hold anything. The formula gives zeros there."""
        return None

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
        return SimpleNamespace(problem=self, result=None, prepared=None, variant="", **views)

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

    @property
    def extent(self) -> int:
        """Of all its operands together."""
        return sum(layout.extent for layout in self.layouts.values())

    def dtype_of(self, operand: str) -> DType:
        return self.operands[operand].dtype

    @property
    def allocates(self) -> bool:
        """Whether the library may allocate the result."""
        return True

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

    def __str__(self) -> str:
        parts = [f"{self.operation} {self.m}x{self.n}x{self.k}", *self.calls]
        parts += [f"to {self.out_dtype}"] * (self.out_dtype is not self.dtype.outputs[0])
        return ", ".join([*parts, *self._layouts_told()])

    def _layouts_told(self) -> Iterator[str]:
        for name, layout in self.layouts.items():
            if traits := layout.traits():
                yield f"{name.upper() if name in 'abc' else name} {' and '.join(traits)}"


def _filled(factor: Factor, numbers: Array) -> Array:
    """A copy of `numbers` in the factor's shape. It refuses those that integers would not hold."""
    filled = np.array(np.broadcast_to(numbers, factor.shape))
    if (held := factor.integers) and not np.isin(filled, held).all():
        raise ValueError(f"{factor.name} holds only whole numbers from {held[0]} to {held[-1]}")
    return filled


def defaults_of(axes: Axes) -> dict[str, Any]:
    """The first choice of each axis."""
    return {axis: choices[0] for axis, choices in axes.items()}
