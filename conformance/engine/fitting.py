"""Fits recipes to what a kernel takes, which is found by asking it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import product

from xconform.conformance.gemm.recipe import COLUMN, PLAIN, ROW, Recipe, Size, build
from xconform.devices import Unsupported
from xconform.kernels import DType, Kernel, Problem
from xconform.kernels.layout import round_up

# The second suits kernels whose tiles are 48, 96 or 192 wide.
_ROOMY = (512, 1536)


@dataclass(frozen=True)
class Fit:
    kernel: Kernel
    dtype: DType
    home: Recipe
    """The plainest choices that the kernel takes."""
    multiples: Size
    """What its M, N and K must be multiples of."""

    def snap(self, size: Size) -> Size:
        """`size` rounded up to the kernel's multiples. 0 and 1 are cases of their own, and stay."""
        m, n, k = (
            x if x < 2 else round_up(x, q) for x, q in zip(size, self.multiples, strict=True)
        )
        return m, n, k

    def problem(self, recipe: Recipe) -> Problem:
        """The problem of `recipe`, or `Unsupported` with the kernel's reason."""
        problem = build(self.dtype, {**self.home, **recipe})
        if reason := self.kernel.refuses(problem):
            raise Unsupported(reason)
        return problem

    def plain(self, m: int, n: int, k: int) -> Problem:
        """The plainest problem of about this size."""
        return self.problem({"size": self.snap((m, n, k))})

    def takes(self, recipe: Recipe) -> bool:
        return not self.kernel.refuses(build(self.dtype, {**self.home, **recipe}))

    def comes_to_nothing(self, recipe: Recipe) -> bool:
        """Whether its choices leave the plain problem, as padding to 64 does with a side of 64."""
        plain = PLAIN | {**self.home, "size": recipe["size"]}
        chooses = any(choice != plain[axis] for axis, choice in recipe.items())
        return chooses and build(self.dtype, plain | dict(recipe)) == build(self.dtype, plain)

    def mix(self, needed: Recipe, wanted: Recipe) -> Recipe:
        """`needed`, with as many of the `wanted` choices as the kernel takes beside it."""
        if self.takes(everything := {**wanted, **needed}):
            return everything
        self.problem(needed)
        for axis, choice in wanted.items():
            if self.takes(more := {axis: choice, **needed}):
                needed = more
        return needed


@cache
def fit(kernel: Kernel, dtype: DType) -> Fit:
    """Raises `Unsupported` if the kernel takes no plain product of `dtype`."""
    reasons = []
    for side, out_dtype, a, b, allocate in product(
        (*_ROOMY, 64), range(len(dtype.outputs)), (ROW, COLUMN), (ROW, COLUMN), (False, True)
    ):
        choices = {"out_dtype": out_dtype, "a": a, "b": b, "allocate": allocate}
        home = {axis: choice for axis, choice in choices.items() if choice != PLAIN[axis]}
        found = Fit(kernel, dtype, home, (1, 1, 1))
        try:
            found.plain(side, side, side)
        except Unsupported as reason:
            reasons.append(reason)
            continue
        m, n, k = (_multiple(found, side, axis) for axis in range(3))
        return Fit(kernel, dtype, home, (m, n, k))
    raise reasons[0]


def _multiple(found: Fit, side: int, axis: int) -> int:
    for step in (q for q in range(1, side) if side % q == 0):
        if found.takes({"size": tuple(side - step * (i == axis) for i in range(3))}):
            return step
    return side
