"""Fits recipes to what a kernel takes: its capabilities, narrowed by what it refuses."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import Any

from xconform.devices import Unsupported
from xconform.kernels import Arithmetic, Capability, DType, Kernel, Problem
from xconform.kernels.kernel import outside
from xconform.kernels.layout import round_up
from xconform.kernels.operation import Product, Recipe, Size

# The first finds choices that hold off round sizes too. 1536 suits tiles of 48, 96 or 192.
_SIDES = (640, 512, 1536, 64)


@dataclass(frozen=True)
class Fit:
    kernel: Kernel
    dtype: DType
    operation: type[Product]
    capability: Capability
    home: Recipe
    """The plainest choices that the kernel takes."""
    is_beyond: bool = False

    def beyond(self) -> "Fit":
        """Takes sizes and layouts outside the kernel's limits too."""
        return replace(self, capability=self.capability.beyond(), is_beyond=True)

    @property
    def multiples(self) -> Size:
        return self.capability.multiples

    @cached_property
    def arithmetic(self) -> Arithmetic:
        return self.kernel.arithmetic(self.dtype)

    def snap(self, size: Size) -> Size:
        """The next size that the kernel takes. 0 and 1 are cases of their own, and stay."""
        limits = zip(size, self.multiples, self.capability.least, self.capability.most, strict=True)
        m, n, k = (
            x if x < 2 else min(round_up(max(x, least), step), most // step * step)
            for x, step, least, most in limits
        )
        return m, n, k

    def build(self, recipe: Recipe) -> Any:
        """The problem of `recipe`, taken or not. It keeps the recipe, by which it is reduced."""
        problem = self.operation.build(self.dtype, {**self.home, **recipe})
        vars(problem)["recipe"] = recipe
        return problem

    def refuses(self, problem: Any) -> str | None:
        if self.is_beyond:
            return self.capability.refuses(problem)
        return outside(self.kernel, problem) or self.kernel.refuses(problem)

    def problem(self, recipe: Recipe) -> Any:
        """The problem of `recipe`, or `Unsupported` with the kernel's reason."""
        if reason := self.refuses(problem := self.build(recipe)):
            raise Unsupported(reason)
        return problem

    def plain(self, m: int, n: int, k: int) -> Any:
        """The plainest problem of about this size."""
        return self.problem({"size": self.snap((m, n, k))})

    def takes(self, recipe: Recipe) -> Any:
        """The problem of `recipe`, or None."""
        return None if self.refuses(problem := self.build(recipe)) else problem

    def comes_to_nothing(self, recipe: Recipe) -> bool:
        """Whether its choices leave the plain problem, as padding to 64 does with a side of 64."""
        axes = self.operation.axes
        chooses = any(x != self.home.get(a, axes[a][0]) for a, x in recipe.items() if a in axes)
        return chooses and self.build(recipe) == self.build({"size": recipe["size"]})

    def mix(self, needed: Recipe, wanted: Recipe) -> Any:
        """The problem of `needed`, with as many `wanted` choices as the kernel takes beside it."""
        if everything := self.takes({**wanted, **needed}):
            return everything
        problem = self.problem(needed)
        for axis, choice in wanted.items():
            problem = self.takes({axis: choice, **problem.recipe}) or problem
        return problem


@cache
def fit(kernel: Kernel, dtype: DType, operation: type[Product] = Problem) -> Fit:
    """Raises `Unsupported` if the kernel takes no plain product of `dtype`."""
    listed = kernel.capability_for(operation.operation, dtype)
    capability = listed or Capability()
    reasons, unlisted = list[Unsupported](), list[Unsupported]()
    homes = list(operation.homes(dtype)) if listed else [{}]
    for side, home in product(_SIDES, homes):
        found = Fit(kernel, dtype, operation, capability, home)
        try:
            size = found.plain(side, side, side).size
        except Unsupported as reason:
            problem = found.build({"size": found.snap((side, side, side))})
            (unlisted if outside(kernel, problem) else reasons).append(reason)
            continue
        m, n, k = (_multiple(found, size, axis) for axis in range(3))
        return replace(found, capability=replace(capability, multiples=(m, n, k)))
    raise [*reasons, *unlisted][0]  # why it refuses what it lists says more


def _multiple(found: Fit, size: Size, axis: int) -> int:
    for step in (q for q in range(1, size[axis]) if size[axis] % q == 0):
        if found.takes({"size": tuple(x - step * (i == axis) for i, x in enumerate(size))}):
            return step
    return size[axis]
