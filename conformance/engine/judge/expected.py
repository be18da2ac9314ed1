"""The inputs of one launch, and the answer that they must give."""

from collections.abc import Callable
from dataclasses import dataclass

from numpy.random import Generator

from xconform.conformance.engine.subject import Subject
from xconform.kernels import Arithmetic
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Product, Values

TURNS = 12
"""Seeds of data that are a multiple of this apart take the same form of their kind of values."""


@dataclass(frozen=True)
class Request:
    """What a kind of values is drawn for."""

    subject: Subject
    product: Product
    rng: Generator
    turn: int
    """Which form to take, for a kind that has several, as a probe of A and one of B."""

    @property
    def arithmetic(self) -> Arithmetic:
        return self.subject.fit.arithmetic


@dataclass(frozen=True)
class Expected:
    right: Array
    allowed: Array | float
    """How far each element may be off."""
    verify: Callable[[Array], None]
    """Raises `Failure` for a wrong result. It may demand more than `allowed`, and may measure."""


@dataclass(frozen=True)
class Data:
    inputs: Values
    expect: Callable[[Values], Expected]
    """Given the inputs as the device holds them: rounded to their types, and perhaps aliased."""
