"""The shapes that libraries write special kernels for, because models are made of them."""

from random import Random

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import check_drawn
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.requirement import requirement
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operation import Size
from xconform.kernels.operations.dense import axes

_VARY = axes("allocate", "relaxed")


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


def _tokens(random: Random) -> int:
    return random.randrange(257, 400, 2)


def _check_linear(case: Case, listed: list[Size]) -> None:
    """With the weight stored by output, and as much else of `linear` as the kernel takes."""
    wanted = {"b": COLUMN, "bias": "row"} | ({"call": "linear"} if case.kernel.has_forms else {})
    mixed = case.fit.mix({"size": case.fit.snap((256, 256, 256))}, wanted).recipe
    if layer := {axis: mixed[axis] for axis in wanted if axis in mixed}:
        check_drawn(case, exact, layer, sizes=listed, vary=_VARY)
