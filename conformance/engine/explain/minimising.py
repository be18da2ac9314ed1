"""Problems near one that fails: plainer, smaller, or just outside a known bug's trigger."""

from collections.abc import Callable, Iterator
from itertools import permutations

from xconform.conformance.engine.explain.trials import Trials
from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.traits import changed, dropped, profile
from xconform.kernels.operation import Recipe

BATCH = 3
"""The place of the batch among the dimensions, after M, N and K."""
_FEW_CHOICES = 3  # with more, there are too many pairs to try


def recipe_of(line: Line) -> Recipe:
    assert line.recipe is not None
    return line.recipe


def length(line: Line, dimension: int) -> int:
    return profile(line.product).sizes[dimension]


def resized(fit: Fit, line: Line, dimension: int | list[int], to: int) -> Recipe:
    """With the batch or some of M, N and K of this length, or of the next that the kernel takes."""
    recipe, sides = recipe_of(line), [dimension] if isinstance(dimension, int) else dimension
    if dimension == BATCH:
        return {**recipe, "batch": tuple((to,) if x else () for x in recipe["batch"])}
    m, n, k = (to if i in sides else x for i, x in enumerate(line.product.size))
    return {**recipe, "size": fit.snap((m, n, k))}


def dimensions(line: Line) -> range:
    """Those that `resized` can change: a batch only if it is one count."""
    counts = {x for x in recipe_of(line).get("batch", ()) if x}
    return range(BATCH + 1 if len(counts) == 1 and len(min(counts)) == 1 else BATCH)


def minimised(trials: Trials, line: Line) -> Line:
    """Undo each choice that the failure does not need, and cut each dimension."""
    fit, shrunk = trials.fit, set[int]()

    def keeps_failing(recipe: Recipe) -> bool:
        nonlocal line
        simpler = trials.line(recipe)
        if simpler and (simpler.product == line.product or trials.fails(simpler)):
            trials.faults.setdefault(simpler, trials.faults[line])
            line = simpler
            return True
        return False

    def simplify() -> None:
        for axis in list(recipe_of(line)):
            if axis != "size" and axis in recipe_of(line):
                keeps_failing({name: x for name, x in recipe_of(line).items() if name != axis})
        for axis in [axis for axis in recipe_of(line) if axis in fit.operation.axes]:
            for choice in dict.fromkeys(fit.operation.axes[axis]):  # the plainest come first
                if keeps_failing({**recipe_of(line), axis: choice}):
                    break

    def exchange() -> None:
        """One choice may only stand in for another, as `linear` makes any bias a row."""
        axes = [axis for axis in recipe_of(line) if axis in fit.operation.axes]
        for gone, other in permutations(axes, 2) if len(axes) <= _FEW_CHOICES else ():
            if gone in fit.defaults:  # the kernel's own choice would take its place
                continue
            rest = {name: x for name, x in recipe_of(line).items() if name != gone}
            choices = dict.fromkeys(fit.operation.axes[other])
            if any(keeps_failing({**rest, other: choice}) for choice in choices):
                return

    def shrink(side: int) -> None:
        whole, passes = length(line, side), 0
        if side in shrunk and trials.is_dear(line):
            return
        shrunk.add(side)
        # A tail is kept, since it is often the cause. Then the gap that is left is halved.
        powers = [1 << power for power in range(whole.bit_length())]
        for shorter in sorted({x for p in powers for x in (p, whole % p, p + whole % p) if x}):
            if shorter >= whole or keeps_failing(resized(fit, line, side, shorter)):
                break
            passes = shorter
        # A limit is often a power of two, which one trial then settles.
        own = length(line, side)
        if own - passes > 2 and own.bit_count() == 1 and trials.is_dear(line):
            passes = passes if keeps_failing(resized(fit, line, side, own - 1)) else own
        while length(line, side) - passes > (*fit.multiples, 1)[side]:
            middle, before = (passes + length(line, side)) // 2, line
            if not keeps_failing(resized(fit, line, side, middle)) or line == before:
                passes = middle

    def shrink_together() -> None:
        """Sides that are equal may have to stay so."""
        size = line.product.size
        for longest in {side for side in size if size.count(side) > 1}:
            for to in (x for x in (1, 2, 3, 4, 8, 16, 17, 32, 33, 64, 65, 128) if x < longest):
                m, n, k = (to if side == longest else side for side in size)
                if keeps_failing({**recipe_of(line), "size": fit.snap((m, n, k))}):
                    return

    seen = set[Line]()
    # One side may have to shrink before another can, as when M must stay over N.
    while line not in seen and not trials.spent:
        before = line
        seen.add(line)
        simplify()
        shrink_together()
        for side in range(BATCH + 1):
            if side in dimensions(line):
                shrink(side)
        if line == before and not trials.like.fatal:
            exchange()
    for side in range(BATCH):  # a fault of every size is better shown where there is a product
        if not length(line, side):
            keeps_failing(resized(fit, line, side, 1))
    return line


def nearest(fit: Fit, line: Line, wanted: Callable[[Line], bool]) -> Line | None:
    """The first problem one step from `line` that the kernel takes and is `wanted`."""

    def recipes() -> Iterator[Recipe]:
        yield from dropped(recipe_of(line))
        for step in (1, -1, 2, 3, 4, 8, 16, 32, 64):
            for side in (side for side in dimensions(line) if length(line, side) + step > 0):
                yield resized(fit, line, side, length(line, side) + step)
        for shift in range(1, max(line.product.size).bit_length()):
            for side in dimensions(line):
                yield resized(fit, line, side, length(line, side) >> shift)
        yield from changed(fit, recipe_of(line))

    lines = filter(None, (fit.line(recipe, **line.manner) for recipe in recipes()))
    return next((x for x in lines if x.product.out.size and wanted(x)), None)
