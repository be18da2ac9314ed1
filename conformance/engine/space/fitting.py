"""Fits recipes to what a kernel takes: its capabilities, narrowed by what it refuses."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import Any

from xconform.conformance.engine.space.axes import axes_of
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.meaning import meaningless
from xconform.devices import Unsupported
from xconform.kernels import Arithmetic, Capability, DType, Kernel, Problem
from xconform.kernels.kernel import outside
from xconform.kernels.layout import round_up
from xconform.kernels.operation import Product, Recipe, Size, defaults_of
from xconform.kernels.operations.layer import Composed
from xconform.kernels.options import Declined, options_of

# The first finds choices that hold off round sizes too. 1536 suits tiles of 48, 96 or 192.
_SIDES = (640, 512, 1536, 64)


@dataclass(frozen=True, eq=False)
class Fit:
    kernel: Kernel
    dtype: DType
    operation: type[Product]
    capability: Capability
    defaults: Recipe
    """The plainest choices that the kernel takes."""
    declines: tuple[Declined, ...] = ()
    """What the kernel's library had declined when this was made."""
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
        """The product of `recipe`, taken or not."""
        if strays := recipe.keys() - self._plain.keys() - {"size"}:
            raise KeyError(f"{self.operation.operation} has no axis {min(strays)!r}")
        return self.kernel.bound(self.operation.build(self.dtype, {**self.defaults, **recipe}))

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

    def mix(self, needed: Recipe, wanted: Recipe) -> Line:
        """`needed`, with as many `wanted` choices as the kernel takes beside it."""
        recipe = {**wanted, **needed}
        if not (product := self.takes(recipe)):
            recipe, product = dict(needed), self.problem(needed)
            for axis, choice in wanted.items():
                if more := self.takes({axis: choice, **recipe}):
                    recipe, product = {axis: choice, **recipe}, more
        return Line(product, self._spelled_out(recipe))

    def line(self, recipe: Recipe, **manner: Any) -> Line | None:
        """The line of `recipe`, or None if the kernel refuses it or it has no meaning."""
        if not (product := self.takes(recipe)):
            return None
        line = Line(product, self._spelled_out(recipe), **manner)
        return None if meaningless(line, self.arithmetic) else line

    def adopt(self, line: Line) -> Line:
        """A line that was read, or `Unsupported` with the reason.

        If the kernel refuses it as it stands, the axes that it leaves out take the kernel's
        plainest choices.
        """
        line = replace(line, product=self.kernel.bound(line.product))
        if line.recipe is not None and self.refuses(line.product):
            line = Line(self.problem(line.recipe), self._spelled_out(line.recipe), **line.manner)
        elif line.recipe is not None:
            plain = {axis: self._plain[axis] for axis in self.defaults}
            line = replace(line, recipe=self._spelled_out({**plain, **line.recipe}))
        if reason := meaningless(line, self.arithmetic):
            raise Unsupported(reason)
        if line.variant and line.variant not in (names := self._named_variants(line)):
            offered = f"choose from {', '.join(names)}" if names else "it has none"
            raise Unsupported(f"the kernel has no variant {line.variant} for it; {offered}")
        return line

    def _named_variants(self, line: Line) -> list[str]:
        compiled = self.kernel.compiled_variants(self.operation.operation, self.dtype)
        return list(dict.fromkeys([*self.kernel.variants(line.product), *compiled]))

    def variants(self, line: Line) -> Sequence[str]:
        """Those that a check of `line` launches. "" leaves the choice to the kernel."""
        return [line.variant] if line.variant else self.kernel.variants(line.product) or [""]

    def graphs(self, line: Line) -> frozenset[Hashable]:
        """What a kernel that compiles must have compiled for one call of `line`."""
        return frozenset(self.kernel.graph(line.product, x) for x in self.variants(line))

    @cached_property
    def _plain(self) -> dict[str, Any]:
        return defaults_of(axes_of(self.operation))

    def _spelled_out(self, recipe: Recipe) -> Recipe:
        """With the kernel's own plainest choices, and without those that go without saying."""
        spelled = {}
        for axis, choice in {**self.defaults, **recipe}.items():
            is_default = choice == self.defaults.get(axis, choice)
            if axis == "size" or not is_default or choice != self._plain[axis]:
                spelled[axis] = choice
        # A function that can only allocate its result has no choice to name.
        if self.defaults.get("allocate") and spelled.get("allocate"):
            del spelled["allocate"]
        return spelled


def fit(kernel: Kernel, dtype: DType, operation: type[Product] = Problem) -> Fit:
    """Raises `Unsupported` if the kernel takes no plain product of `dtype`."""
    return _fit(kernel, dtype, operation, kernel.declines.get((operation.operation, dtype), ()))


@cache
def _fit(
    kernel: Kernel, dtype: DType, operation: type[Product], declines: tuple[Declined, ...]
) -> Fit:
    listed = kernel.capability_for(operation.operation, dtype)
    capability = listed or Capability()
    reasons, unlisted = list[Unsupported](), list[Unsupported]()
    candidates = list(operation.default_candidates(dtype)) if listed else [{}]
    if listed and issubclass(operation, Composed):  # which has too many mixes to try them all
        choices = _listed_choices(Fit(kernel, dtype, operation, listed, {}))
        candidates = [{**choices, **one} for one in candidates]
    if declines:  # a plain problem should leave as many other options open as any can
        bare = Fit(kernel, dtype, operation, capability, {})
        candidates.sort(key=lambda choices: _declines_near(bare, choices, declines))
    for side, defaults in product(_SIDES, candidates):
        found = Fit(kernel, dtype, operation, capability, defaults, declines)
        try:
            size = found.plain(side, side, side).size
        except Unsupported as reason:
            problem = found.build({"size": found.snap((side, side, side))})
            (unlisted if outside(kernel, problem) else reasons).append(reason)
            continue
        m, n, k = (_multiple(found, size, axis) for axis in range(3))
        return replace(found, capability=replace(capability, multiples=(m, n, k)))
    raise [*reasons, *unlisted][0]  # why it refuses what it lists says more


def _declines_near(found: Fit, choices: Recipe, declines: Sequence[Declined]) -> int:
    """How many of them share an option with the problem of `choices`."""
    own = {axis: x for axis, x in choices.items() if axis in found.operation.axes}
    options = options_of(found.build({**own, "size": found.snap((_SIDES[0],) * 3)}))
    return sum(not options.isdisjoint(one.options) for one in declines)


def _listed_choices(found: Fit) -> Recipe:
    """Choices whose calls the kernel lists, found by changing one axis at a time."""
    size, axes = found.snap((_SIDES[1],) * 3), found.operation.usual_axes

    def unlisted(choices: Recipe) -> set[str]:
        return set(found.capability.unlisted(found.build({**choices, "size": size})))

    def changed(choices: Recipe) -> Iterator[Recipe]:
        return ({**choices, axis: choice} for axis in axes for choice in axes[axis])

    def mended(choices: Recipe) -> Recipe:
        """By changes that remove a reason for refusal, and add none."""
        reasons = unlisted(choices)
        better = (x for x in changed(choices) if reasons and unlisted(x) < reasons)
        return mended(other) if (other := next(better, None)) else choices

    chosen = mended({})
    while reasons := unlisted(chosen):  # a change may bring a new reason, as a new operand does
        others = (mended(x) for x in changed(chosen) if not reasons <= unlisted(x))
        best = min(others, key=lambda x: len(unlisted(x)), default=chosen)
        if len(unlisted(best)) >= len(reasons):
            break
        chosen = best
    return chosen


def _multiple(found: Fit, size: Size, axis: int) -> int:
    """A format rounds K up to its blocks, so a step under the listed one would seem to be taken."""
    listed = found.multiples[axis]
    for step in (q for q in range(listed, size[axis], listed) if size[axis] % q == 0):
        if found.takes({"size": tuple(x - step * (i == axis) for i, x in enumerate(size))}):
            return step
    return size[axis]
