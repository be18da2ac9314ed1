"""Problems that reach a kernel's paths, each of which may treat streams in its own way."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from xconform.conformance.engine import sizes
from xconform.conformance.engine.case import Case, Finding
from xconform.conformance.engine.exact import assert_right, whole_numbers
from xconform.conformance.engine.sizes import PLAIN_SIZE
from xconform.conformance.engine.staging import Staged
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.gemm.recipe import AXES, COLUMN, PADDED, STEPPED, Recipe
from xconform.kernels import Problem

_TINY, _WIDE = (32, 32, 32), (192, 192, 128)
_DEEP = (32, 32, 2048)  # libraries split a deep K, which takes a workspace
_BATCH = ((2,), (2,))
_USUAL: Sequence[Recipe] = (
    {"size": _DEEP},
    {"size": _WIDE},
    {"bias": "row"},
    {"batch": _BATCH},
    {"allocate": True},
    {"size": (1, 64, 64), "call": "vector", "allocate": True},
)
SHAPES: Sequence[Recipe] = (
    {"size": (1, 256, 1024)},
    {"size": (256, 1, 1024)},
    {"size": (8, 512, 512)},
    {"size": (67, 83, 1001)},
    {"size": (512, 512, 512)},
)
"""Those for which libraries have kernels of their own, with enough work to overlap."""
_RARE: Sequence[Recipe] = (
    *SHAPES,
    {"size": (512, 8, 64)},
    {"size": (1, 1, 256)},
    {"size": (64, 64, 1)},
    {"size": (32, 32, 0)},
    {"size": (32, 32, 0), "bias": "full", "beta": 2.0},
    {"size": (3, 5, 7)},
    {"size": (1, 64, 64), "batch": _BATCH},
    {"size": (64, 1, 64), "batch": _BATCH},
    {"size": _TINY, "batch": ((3,), ()), "call": "matmul"},
    {"bias": "full", "alpha": 0.0, "beta": 2.0},
    {"bias": "full", "inplace": True},
    {"bias": "row", "call": "linear"},
    *({name: COLUMN} for name in ("a", "b", "out")),
    *({name: STEPPED[0]} for name in ("a", "b", "out")),
    {"a": PADDED[0], "b": PADDED[0], "out": PADDED[0]},
    {"a.offset": 1, "b.offset": 1, "out.offset": 1},
)
_DRAWN = 8
_SLOWEST_SECONDS = 0.015  # nominal, beyond the launch


def stage(case: Case, problem: Problem) -> Staged:
    return Staged(case.device, problem, whole_numbers(case, problem, case.rng))


def wrong_alone(case: Case, staged: Staged) -> Finding | None:
    """What goes wrong on the default stream, for which no stream is to blame."""
    return case.examine(staged.problem, lambda *_: assert_right(case, staged), case.rng)


def usual(case: Case) -> list[Staged]:
    """A plain product and, where more are cheap, one for each of a library's usual paths."""
    problems = [case.fit.plain(*(_TINY if case.kernel.interpreted else PLAIN_SIZE))]
    if not (case.kernel.interpreted or case.kernel.pace(case.dtype).compile):
        problems += _taken(case, _USUAL[: 2 if case.kernel.origin == "reference" else None])
    return [stage(case, problem) for problem in problems]


def rare(case: Case) -> list[Staged]:
    """One problem for each of the other paths, and some that mix them at random."""
    recipes, random = list(_RARE), case.random
    for _ in range(_DRAWN):
        size = case.fit.snap(random.choice((sizes.tiny, sizes.small, sizes.vectors))(random))
        wanted = {axis: random.choice(AXES[axis]) for axis in AXES if random.random() < 0.3}
        with suppress(Unsupported):
            recipes.append(case.fit.mix({"size": size}, wanted))
    return sound(case, recipes)


def sound(case: Case, recipes: Iterable[Recipe]) -> list[Staged]:
    """Those that are cheap and come out right alone. The chapter `gemm` reports the wrong ones.

    A reference kernel gets none: each would cost a compile, and say nothing of the device.
    """
    kernel, pace = case.kernel, case.kernel.pace(case.dtype)
    if kernel.origin == "reference" or kernel.interpreted or pace.compile:
        return []
    problems = [
        problem
        for problem in _taken(case, recipes)
        if pace.seconds(problem) - pace.launch <= _SLOWEST_SECONDS
        and not any(bug.covers(problem) for bug in case.bugs)
    ]
    return [one for one in map(partial(stage, case), problems) if not wrong_alone(case, one)]


def _taken(case: Case, recipes: Iterable[Recipe]) -> list[Problem]:
    problems = []
    for recipe in recipes:
        with suppress(Unsupported):
            size = case.fit.snap(recipe.get("size", PLAIN_SIZE))
            problems.append(case.fit.problem({**recipe, "size": size}))
    return list(dict.fromkeys(problems))
