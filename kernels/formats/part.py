"""What the activations, the weights and the epilogue of a layer have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Self

from xconform.kernels.layout import Layout
from xconform.kernels.operation import Operand


class Part(ABC):
    """A frozen dataclass that has the layout of each of its operands in a field of that name."""

    labels: ClassVar[Mapping[str, tuple[str, ...]]]
    """As `Product.dimensions`, for each operand that it may have."""

    @property
    @abstractmethod
    def operands(self) -> Mapping[str, Operand]: ...

    @property
    def calls(self) -> list[str]:
        return []

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        operands = self.operands.items()
        return {name: self.labels[name] if x.layout.shape else () for name, x in operands}

    def resized(self, layouts: Mapping[str, Layout]) -> Self:
        return replace(self, **{name: layouts[name] for name in self.operands})  # type: ignore[type-var]
