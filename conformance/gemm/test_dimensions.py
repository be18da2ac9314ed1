"""Sizes, on dense and aligned operands."""

from math import isqrt

from xconform.conformance.engine import sizes
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import check_drawn
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.requirement import requirement
from xconform.kernels import Problem
from xconform.kernels.operation import Recipe
from xconform.kernels.operations.dense import AXES, BIASES, axes


def _has_tail(problem: Problem) -> bool:
    return any(side % 64 for side in problem.size)


def _is_mixed(problem: Problem) -> bool:
    return min(problem.size) < 128 and max(problem.size) > 1000


@requirement("gemm.shape.given", sizes="given", kernels="all")
def test_given(case: Case) -> None:
    """The products named with --shape are right."""
    check_drawn(case, exact, sizes=case.settings.shapes, vary={})


@requirement("gemm.shape.small", subject=(lambda p: min(p.size) < 16, "size under 16"))
def test_small(case: Case) -> None:
    """Products smaller than one tile are right."""
    check_drawn(case, exact, sizes=sizes.tiny)


@requirement("gemm.shape.aligned")
def test_aligned(case: Case) -> None:
    """Products of whole tiles, square or not, are right."""
    check_drawn(case, exact, sizes=sizes.aligned, seconds=0.2)


@requirement("gemm.shape.tails", subject=(_has_tail, "size that is no multiple of 64"))
def test_tails(case: Case) -> None:
    """Sizes on and beside the edges of tiles are right, in each dimension and several at once."""
    check_drawn(case, exact, sizes=sizes.tails, seconds=0.25)
    check_drawn(case, exact, sizes=sizes.middling, seconds=0.2)
    check_drawn(case, exact, sizes=sizes.partly_aligned(case.random))


@requirement(
    "gemm.shape.sweep", subject=(lambda p: any(x % 2 for x in p.size if x > 1), "odd size")
)
def test_sweep(case: Case) -> None:
    """The product is right as M, N and K each run up to 260, and near round sizes up to 16,384."""
    check_drawn(case, exact, sizes=sizes.sweep(case.random), seconds=1.25)


@requirement("gemm.shape.vectors")
def test_vectors(case: Case) -> None:
    """Products in which M, N or K is 1 are right."""
    check_drawn(case, exact, sizes=sizes.vectors)


@requirement("gemm.shape.empty")
def test_empty(case: Case) -> None:
    """K = 0 gives beta * C, or zeros, on dirty memory; an empty output writes nothing."""
    variants: list[Recipe] = [{}, {"bias": list(BIASES)}, {"batch": [((0,), (0,)), ((3,), (3,))]}]
    check_drawn(case, exact, *variants, sizes=sizes.empty, vary=AXES, seconds=0.1)


@requirement("gemm.shape.tiles", subject=(lambda p: p.out.size > 2**16, "product of many tiles"))
def test_tiles(case: Case) -> None:
    """Products with fewer, as many and more tiles than the device has cores are right."""
    cores = case.device.facts.cores
    counts = (max(cores - 1, 1), cores, cores + 1, 2 * cores + 1, 21, 33, 65)
    listed = []
    for tile, count in zip((128, 128, 128, 64, 128, 128, 128), counts, strict=True):
        rows = max(d for d in range(1, isqrt(count) + 1) if count % d == 0)
        listed += [(rows * tile, count // rows * tile - 3, 33), (count * tile - 5, 24, 40)]
    check_drawn(case, exact, sizes=listed)


@requirement("gemm.shape.deep", subject=(lambda p: p.k >= 4096, "K of 4,096 or more"))
def test_deep(case: Case) -> None:
    """Long sums into few outputs, where libraries split K, are right."""
    check_drawn(case, exact, sizes=[(17, 16, 4097), (32, 8, 16385), (18, 16, 2**16 + 1)])
    check_drawn(case, exact, sizes=sizes.deep, vary=axes("allocate", "relaxed"), seconds=0.2)


@requirement("gemm.shape.long", subject=(lambda p: max(p.size) > 2**16, "size past 2^16"))
def test_long(case: Case) -> None:
    """One dimension past 2^16, or past 2^16 tiles, with the others tiny, is right."""
    listed = [(2**15 + 1, 3, 5), (18, 2**15 + 3, 2), (2**16 + 1, 5, 3), (17, 2**16 + 9, 3)]
    for side in (2**18 + 5, 2**19 + 9, 2**20 + 17, 2**21 + 33, 2**22 + 65, 2**23 + 129):
        listed += [(side, 2, 2), (2, side, 2), (2, 2, side)]
    check_drawn(case, exact, sizes=listed[: 13 if case.settings.level == "quick" else None])
    check_drawn(case, exact, sizes=[(2**22 + 65, 1, 1), (1, 2**22 + 65, 1)])


@requirement("gemm.shape.regimes", subject=(_is_mixed, "size under 128 beside one over 1,000"))
def test_regimes(case: Case) -> None:
    """Mixes of small, medium and large M, N and K are right, aligned and ragged."""
    check_drawn(case, exact, sizes=sizes.regimes(case.random), seconds=1.6)


@requirement("gemm.shape.large", subject=(lambda p: sorted(p.size)[1] >= 512, "two sizes of 512"))
def test_large(case: Case) -> None:
    """Products of hundreds to thousands in several dimensions at once are right."""
    check_drawn(case, exact, sizes=sizes.large(case.random))
