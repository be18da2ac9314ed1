"""The shapes that libraries write special kernels for, because models are made of them."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise, product
from random import Random

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import check_drawn, effort
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.gemm import screen
from xconform.conformance.gemm.sweeping import sweep
from xconform.kernels import Problem
from xconform.kernels.arrangement import COLUMN, ROW
from xconform.kernels.operation import Recipe, Size
from xconform.kernels.operations.dense import ALPHAS, BETAS, TRANSPOSES, axes

_VARY = axes("allocate", "relaxed")
_ROWS = (0, 1, 4, 8, 16, 32, 48, 64, 128, 256)  # libraries change their tile at each of these
_HEADS = (((12,), (12,)), ((2, 4), (2, 4)), ((2, 4), (2, 1)), ((2, 2, 4), (2, 2, 1)))
_SLOWEST_SECONDS = 0.1  # in the kernel, and twice that with its operands
_LEAST_SIDE = 1024


@requirement("gemm.layers.decode", subject=(lambda p: p.m <= 64, "few rows times a large weight"))
def test_decode(case: Case) -> None:
    """A few rows times a large weight are right, as in a decoder, plain and as a linear layer."""
    random = case.random
    ragged = random.randrange(1, 16, 2)
    rows = [1, random.choice((2, 4, 8)), random.choice((3, 5, 7)), random.randint(9, 16)]
    # Kernels are chosen by the number of 16-row tiles.
    rows += [random.randint(16 * tiles + 1, 16 * tiles + 16) for tiles in (1, 2, 3)]
    listed = [(m, 1024, 1024) for m in rows]
    listed += [(random.randint(2, 8), 2048 + ragged, 2048), (1, 4096 + ragged, 4096 + ragged)]
    if case.settings.level == "full":
        listed += [(m, 4096, 4096) for m in rows]
    check_drawn(case, exact, sizes=listed, vary=_VARY)
    _check_linear(case, [*listed[:3], (1, 512 + ragged, 512 + ragged), (rows[-1], 512, 512)])


@requirement("gemm.layers.other")
def test_other_layers(case: Case) -> None:
    """Products shaped like projections, logits, convolutions and attention heads are right."""
    random = case.random
    listed = [
        (_tokens(random), 256, 256),
        (_tokens(random), 384, 128),
        (16, 50257, 64),  # a vocabulary
        (2**16 + random.randrange(1, 5000, 2), 32, 27),  # a first convolution
        (128, 128, 2**13 + random.randrange(1, 16, 2)),  # a weight's gradient
    ]
    check_drawn(case, exact, sizes=listed, vary=_VARY)
    _check_linear(case, listed[:2])
    heads = {"batch": ((12,), (12,))}
    check_drawn(case, exact, {**heads, "b": COLUMN}, sizes=[(128, 128, 64)], vary=_VARY)
    check_drawn(case, exact, heads, sizes=[(77, 64, 77)], vary=_VARY)


@requirement("gemm.layers.large", spare=True)
def test_large_layers(case: Case) -> None:
    """Layers of a model's size are right from one row to thousands, with each usual epilogue."""
    quick = screen.Screen(case)
    fitted = (_affordable(quick, size, wanted) for size, wanted in _layers(case.random))
    listed = [problem for problem in fitted if problem and case.random.random() < effort(case)]
    sweep(quick, iter(listed), 2 * sum(map(quick.seconds, listed)), [])


def _layers(random: Random) -> Iterator[tuple[Size, Recipe]]:
    """So few can be afforded that each class of size meets each epilogue, and none by chance."""

    def past(side: int, *multiples: int) -> int:
        step = random.choice(multiples)
        return side + step * random.randrange(1, max(side // 4 // step, 2), 2)

    def epilogues() -> list[Recipe]:
        scalars = {"alpha": random.choice(ALPHAS[:-1]), "beta": random.choice(BETAS[1:])}
        return [{}, {"bias": "row"}, {"bias": random.choice(("full", "row")), **scalars}]

    for low, high in pairwise(_ROWS):
        plain, *others = epilogues()
        for wanted in (plain, *({"b": COLUMN, **epilogue} for epilogue in others)):
            n, k = (random.choice((4096, past(4096, 8, 64, 128))) for _ in "nk")
            yield (random.randint(low + 1, high), n, k), wanted
    for depth in (512, 2048):
        for epilogue in epilogues():
            size = past(2048, 1, 128), past(2048, 8, 128), past(depth, 8, 64)
            yield size, {"b": random.choice((ROW, COLUMN)), **epilogue}
    # By the largest power of two that divides a side, which sets how wide its loads can be.
    for orders, side, step in product(({}, *TRANSPOSES), range(3), (1, 2, 4, 8)):
        m, n, k = (past(256, step if i == side else 16) for i in range(3))
        yield (m, n, k), {**orders, **random.choice(epilogues())}
    for batch, m in product(_HEADS, (1, random.randint(2, 64))):
        keys, width = past(512, 1, 16), random.choice((64, 128))
        yield (m, keys, width), {"batch": batch, "call": "matmul", "b": COLUMN}
        yield (m, width, keys), {"batch": batch, "call": "matmul"}


def _affordable(quick: screen.Screen, size: Size, wanted: Recipe) -> Problem | None:
    """Its long sides are halved while it is too slow, as long as they stay long."""
    case = quick.case
    with suppress(Unsupported):
        while screen.takes(problem := case.fit.mix({"size": case.fit.snap(size)}, wanted)):
            seconds = max(quick.seconds(problem) / 2, quick.nominal.seconds(problem))
            if seconds <= _SLOWEST_SECONDS * effort(case):
                return problem  # type: ignore[no-any-return]
            if max(size) < 2 * _LEAST_SIDE:
                break
            m, n, k = (x // 2 if x >= 2 * _LEAST_SIDE else x for x in size)
            size = m, n, k
    return None


def _tokens(random: Random) -> int:
    return random.randrange(257, 400, 2)


def _check_linear(case: Case, listed: list[Size]) -> None:
    """With the weight stored by output, and as much else of `linear` as the kernel takes."""
    wanted = {"b": COLUMN, "bias": "row"} | ({"call": "linear"} if case.kernel.has_forms else {})
    mixed = case.fit.mix({"size": case.fit.snap((256, 256, 256))}, wanted).recipe
    if layer := {axis: mixed[axis] for axis in wanted if axis in mixed}:
        check_drawn(case, exact, layer, sizes=listed, vary=_VARY)
