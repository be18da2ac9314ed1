"""Problems near one that fails: plainer, smaller, or just outside some conditions."""

from collections.abc import Callable, Iterator
from typing import Any

from xconform.conformance.engine.fitting import Fit
from xconform.conformance.engine.traits import profile
from xconform.kernels.operation import Recipe


def sized(fit: Fit, recipe: Recipe, dimension: int, length: int) -> Recipe:
    """`recipe` with M, N, K or its batch of this length, or of the next that the kernel takes."""
    if dimension == 3:
        return {**recipe, "batch": tuple((length,) * bool(x) for x in recipe["batch"])}
    m, n, k = (length if i == dimension else x for i, x in enumerate(recipe["size"]))
    return {**recipe, "size": fit.snap((m, n, k))}


def dimensions(recipe: Recipe) -> range:
    """Those that `sized` can change: a batch only if it is one count."""
    counts = {x for x in recipe.get("batch", ()) if x}
    return range(3 + (len(counts) == 1 and len(min(counts)) == 1))


def dropped(recipe: Recipe) -> Iterator[Recipe]:
    for axis in [axis for axis in recipe if axis != "size"]:
        yield {name: choice for name, choice in recipe.items() if name != axis}


def changed(fit: Fit, recipe: Recipe, most: int | None = None) -> Iterator[Recipe]:
    """With one choice dropped, or changed to any of the first `most` of its axis."""
    yield from dropped(recipe)
    for axis, choices in fit.operation.axes.items():
        yield from ({**recipe, axis: choice} for choice in list(dict.fromkeys(choices))[:most])


def reduced(fit: Fit, problem: Any, fails: Callable[[Any], bool], shrink: bool = True) -> Any:
    """Undo each choice that the failure does not need, and with `shrink` cut each dimension."""

    def keeps_failing(recipe: Recipe) -> bool:
        nonlocal problem
        simpler = fit.takes(recipe)
        if failing := bool(simpler) and (simpler == problem or fails(simpler)):
            problem = simpler
        return failing

    def length(dimension: int) -> int:
        return int(profile(problem).sizes[dimension])

    def simplify() -> None:
        while any(map(keeps_failing, dropped(problem.recipe))):
            pass
        for axis in problem.recipe.keys() & fit.operation.axes.keys():
            for choice in dict.fromkeys(fit.operation.axes[axis][1:]):  # the plainest come first
                if keeps_failing({**problem.recipe, axis: choice}):
                    break

    simplify()
    for side in dimensions(problem.recipe) if shrink else ():
        whole, passes = length(side), 0
        # A tail is kept, since it is often the cause. Then the gap that is left is halved.
        powers = [1 << power for power in range(whole.bit_length())]
        for shorter in sorted({x for p in powers for x in (p, whole % p, p + whole % p) if x}):
            if shorter >= whole or keeps_failing(sized(fit, problem.recipe, side, shorter)):
                break
            passes = shorter
        while length(side) - passes > (*fit.multiples, 1)[side]:
            middle, before = (passes + length(side)) // 2, problem
            if not keeps_failing(sized(fit, problem.recipe, side, middle)) or problem == before:
                passes = middle
    for side in range(3):  # a fault of every size is better shown where there is a product
        if shrink and not length(side):
            keeps_failing(sized(fit, problem.recipe, side, 1))
    simplify()
    return problem


def nearest(fit: Fit, problem: Any, wanted: Callable[[Any], bool]) -> Any:
    """The first problem one step from `problem` that the kernel takes and is `wanted`, or None."""
    recipe, sizes = problem.recipe, profile(problem).sizes
    steps = [
        sized(fit, recipe, side, length)
        for step in (1, -1, 2, 3, 4, 8, 16, 32, 64)
        for side in dimensions(recipe)
        if (length := sizes[side] + step) > 0
    ]
    for shift in range(1, max(sizes).bit_length()):
        steps += [sized(fit, recipe, side, sizes[side] >> shift) for side in dimensions(recipe)]
    tried = (*dropped(recipe), *steps, *changed(fit, recipe))
    return next((p for p in map(fit.takes, tried) if p and p.out.size and wanted(p)), None)


def likeness(fit: Fit, problem: Any) -> Any:
    """For a problem with no recipe, as a model's are: the most alike that has one, or None."""

    def distance(other: Any) -> int:
        return len(profile(other).traits ^ profile(problem).traits)

    best = fit.takes({"size": problem.size})
    while best and distance(best):
        nearer = min(filter(None, map(fit.takes, changed(fit, best.recipe))), key=distance)
        if distance(nearer) >= distance(best):
            break
        best = nearer
    return best
