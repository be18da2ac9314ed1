"""Problems that reach a kernel's paths, each of which may treat streams in its own way."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan import sizes
from xconform.conformance.engine.plan.sizes import PLAIN_SIZE
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.verdicts import Unsupported
from xconform.kernels import Problem
from xconform.kernels.arrangement import COLUMN, PADDED, STEPPED
from xconform.kernels.operation import Recipe
from xconform.kernels.operations.dense import AXES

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
SHAPES = [{"size": size} for size in (*sizes.skinny(1024), (67, 83, 1001), (512, 512, 512))]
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
_SLOWEST_SECONDS = 0.015  # beyond the launch


def stage(case: Case, *problems: Problem) -> list[Staged]:
    return [
        Staged(case.device, one, one.whole_numbers(case.rng, case.fit.arithmetic))
        for one in problems
    ]


def usual(case: Case) -> list[Problem]:
    """A plain product and, where more are cheap, one for each of a library's usual paths."""
    others = _USUAL[: 2 if case.kernel.origin == "reference" else None]
    return [case.fit.plain(*PLAIN_SIZE), *_cheap(case, others)]


def rare(case: Case) -> list[Problem]:
    """One problem for each of the other paths, and some that mix them at random."""
    recipes, random = list(_RARE), case.random
    for _ in range(_DRAWN):
        m, n, k = (sizes.side(random, *random.choice(sizes.CLASSES[:4]), fast=False) for _ in "MNK")
        size = case.fit.snap((m, n, k))
        wanted = {axis: random.choice(AXES[axis]) for axis in AXES if random.random() < 0.3}
        with suppress(Unsupported):
            recipes.append(case.fit.mix({"size": size}, wanted).recipe or {})
    return sound(case, recipes)


def sound(case: Case, recipes: Iterable[Recipe]) -> list[Problem]:
    """Those that are cheap and come out right on the default stream. Any other is a failure.

    A reference kernel gets none: each would cost a compile, and say nothing of the device.
    """
    problems = [] if case.kernel.origin == "reference" else _cheap(case, recipes)
    bugs = case.ledger.examiner.kernel_bugs
    spared = (p for p in problems if not any(bug.covers(p) for bug in bugs))
    return [p for p in spared if case.attempt(p)]


def _cheap(case: Case, recipes: Iterable[Recipe]) -> list[Problem]:
    sized = (
        {**recipe, "size": case.fit.snap(recipe.get("size", PLAIN_SIZE))} for recipe in recipes
    )
    problems = dict.fromkeys(filter(None, map(case.fit.takes, sized)))
    return [p for p in problems if case.pace.seconds(p) - case.pace.launch <= _SLOWEST_SECONDS]
