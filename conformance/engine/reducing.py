"""Makes a failing problem as plain and as small as it can be, while it goes on failing."""

from collections.abc import Callable
from typing import Any

from xconform.conformance.engine.fitting import Fit
from xconform.kernels.operation import Recipe


def reduced(fit: Fit, problem: Any, fails: Callable[[Any], bool], shrink: bool = True) -> Any:
    """Undo each choice that the failure does not need, and with `shrink` cut each dimension."""

    def keeps_failing(recipe: Recipe) -> bool:
        nonlocal problem
        simpler = fit.takes(recipe)
        if failing := bool(simpler) and (simpler == problem or fails(simpler)):
            problem = simpler
        return failing

    def cut_to(side: int, length: int) -> bool:
        m, n, k = (length if i == side else x for i, x in enumerate(problem.size))
        return keeps_failing({**problem.recipe, "size": fit.snap((m, n, k))})

    for axis in [axis for axis in problem.recipe if axis != "size"]:
        keeps_failing({name: choice for name, choice in problem.recipe.items() if name != axis})
    for side in range(3 if shrink else 0):
        length, passes = problem.size[side], 0
        # A tail is kept, since it is often the cause. Then the gap that is left is halved.
        powers = [1 << power for power in range(length.bit_length())]
        for shorter in sorted({x for p in powers for x in (p, length % p, p + length % p) if x}):
            if shorter >= length or cut_to(side, shorter):
                break
            passes = shorter
        while problem.size[side] - passes > fit.multiples[side]:
            middle, before = (passes + problem.size[side]) // 2, problem
            if not cut_to(side, middle) or problem == before:
                passes = middle
    return problem
