"""The weights of a layer. Each format is a subclass, and says what its operands stand for."""

from abc import abstractmethod
from dataclasses import dataclass
from math import ceil, log2

import numpy as np
from numpy.random import Generator

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.dtypes import Array, DType
from xconform.kernels.formats.part import Part
from xconform.kernels.layout import Layout
from xconform.kernels.numbers import neighbours_differ, nonzero, normal
from xconform.kernels.operation import Factor, Operand, Values


class Weights(Part):
    labels = {  # noqa: RUF012
        "b": ("k", "n"),
        "q": ("n", "k"),
        "places": ("n", "k"),
        "codebook": ("code",),
        **dict.fromkeys(("scales", "zeros"), ("group", "n")),
        **dict.fromkeys(("super_scales", "super_zeros"), ("super-block", "n")),
    }

    @abstractmethod
    def source(self, read: str, magnitude: bool, k: int) -> str:
        """The (K, N) matrix that they stand for, as `Product.formula` has it."""

    @property
    @abstractmethod
    def largest(self) -> int:
        """Of its whole numbers, in units of the least."""

    @abstractmethod
    def whole_numbers(
        self, rng: Generator, arithmetic: Arithmetic, k: int, heaviest: float
    ) -> dict[str, Array]:
        """`heaviest` is the most that a sum could reach, in units of its least term."""

    @abstractmethod
    def real_numbers(self, rng: Generator, k: int) -> dict[str, Array]: ...

    is_exact = True
    """Whether all its whole numbers have at most 8 bits, and so survive any type."""

    def inexact_columns(self, values: Values) -> Array | bool:
        """Those whose whole numbers have more."""
        return False

    def bits(self, out_dtype: DType) -> int | None:
        """Of the narrowest type in which a kernel may work out a weight, if it has to."""
        return None

    def added_codes(self) -> dict[str, Array]:
        """What integer units add to its operands, as they take no signed codes."""
        return {}

    def factor(self, k: int, dtype: DType) -> Factor | None:
        """None unless they can hold any matrix of some range, as probes need."""
        return None

    def holding(self, matrix: Array) -> dict[str, Array]:
        """The operands that stand for `matrix`, where it has a `factor`."""
        raise NotImplementedError


def f16_shift(heaviest: float) -> int:
    """Scales of 2 to the minus this keep every sum within the range of f16."""
    return max(ceil(log2(min(max(heaviest, 1), 2**24) / 2**15)), 0)


@dataclass(frozen=True)
class FloatWeights(Weights):
    """`b` is (K, N), in the type of the activations."""

    b: Layout
    dtype: DType

    largest = 2

    @property
    def operands(self) -> dict[str, Operand]:
        return {"b": Operand(self.b, self.dtype, "kn", constant=True)}

    def source(self, read: str, magnitude: bool, k: int) -> str:
        return f"abs({read.format('b')})" if magnitude else read.format("b")

    def whole_numbers(
        self, rng: Generator, arithmetic: Arithmetic, k: int, heaviest: float
    ) -> dict[str, Array]:
        return {"b": nonzero(rng, self.b, 2, self.dtype, pool=2)}

    def real_numbers(self, rng: Generator, k: int) -> dict[str, Array]:
        return {"b": normal(rng, self.b, self.dtype)}

    def factor(self, k: int, dtype: DType) -> Factor | None:
        return Factor("b", self.b.shape, self.dtype, (-2,))

    def holding(self, matrix: Array) -> dict[str, Array]:
        return {"b": matrix}


@dataclass(frozen=True)
class CustomWeights(FloatWeights):
    """A kernel packs `b` in a format of its own, and says what has then become of it."""

    is_exact = False

    @property
    def operands(self) -> dict[str, Operand]:
        return {"b": Operand(self.b, self.dtype, constant=True)}

    def source(self, read: str, magnitude: bool, k: int) -> str:
        """With a zero point, a weight is the difference of two numbers as large as any."""
        b = read.format("b")
        return f"(abs({b}) + 2 * abs({b}).max(0, initial=0))" if magnitude else b

    def whole_numbers(
        self, rng: Generator, arithmetic: Arithmetic, k: int, heaviest: float
    ) -> dict[str, Array]:
        """Neighbouring columns, and runs along K, differ in size, and so will their scales."""
        sizes = 2.0 ** -neighbours_differ(rng, (ceil(k / 32), self.b.shape[1]), 3)
        sizes = sizes.repeat(32, 0)[:k] / 2 ** f16_shift(heaviest)
        return {"b": rng.uniform(-1, 1, self.b.shape) * sizes}

    def inexact_columns(self, values: Values) -> Array | bool:
        return True

    def bits(self, out_dtype: DType) -> int | None:
        return out_dtype.bits

    def factor(self, k: int, dtype: DType) -> Factor | None:
        return None


def two_of_four(kept: Array, places: Array) -> Array:
    """(N, K) from the two numbers that are kept of each four, and which of six ways they lie."""
    ways = np.array([(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)])
    dense = np.zeros((*places.shape, 4), kept.dtype)
    np.put_along_axis(dense, ways[places.astype(int)], kept.reshape(*places.shape, 2), -1)
    return dense.reshape(len(kept), 2 * kept.shape[1])


@dataclass(frozen=True)
class SparseWeights(Weights):
    """Two of each four along K are zero. `q` is (N, K / 2) and `places` (N, K / 4), as
    `two_of_four` reads them. Each library compresses the dense matrix in a way of its own."""

    q: Layout
    places: Layout
    dtype: DType

    largest = 3

    @property
    def operands(self) -> dict[str, Operand]:
        kept = Operand(self.q, self.dtype, constant=True)
        return {"q": kept, "places": Operand(self.places, DType.U8, constant=True)}

    def source(self, read: str, magnitude: bool, k: int) -> str:
        dense = f"two_of_four({read.format('q')}, {read.format('places')}).T"
        return f"abs({dense})" if magnitude else dense

    def whole_numbers(
        self, rng: Generator, arithmetic: Arithmetic, k: int, heaviest: float
    ) -> dict[str, Array]:
        kept = nonzero(rng, self.q, 3, self.dtype, pool=2)
        return {"q": kept, "places": rng.integers(6, size=self.places.shape, dtype=np.uint8)}

    def real_numbers(self, rng: Generator, k: int) -> dict[str, Array]:
        kept = normal(rng, self.q, self.dtype)
        return {"q": kept, "places": rng.integers(6, size=self.places.shape, dtype=np.uint8)}
