"""Sizes."""

from itertools import permutations
from math import isqrt

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan.planner import Slice
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Unsupported
from xconform.kernels.operations.dense import (
    BETAS,
    BIASES,
)


def _in_any_order(*conditions: str) -> list[Slice]:
    """A slice for each way to give M, N and K one of these conditions, such as ">= 512"."""
    orders = dict.fromkeys(permutations([*conditions, *[""] * (3 - len(conditions))]))
    return [
        {"sizes": tuple(f"{side} {x}" for side, x in zip("MNK", order, strict=True) if x)}
        for order in orders
    ]


@requirement("gemm.shape.given", sizes="given", kernels="all")
def test_given(case: Case) -> None:
    """The products named with --shape are right."""
    refusals = []
    for size in case.settings.shapes:
        try:
            line = case.subject.prices.economical(case.fit.mix({"size": size}, {}))
        except Unsupported as reason:
            refusals.append(reason)
        else:
            case.attempt(line)
    if refusals and not case.problems:
        raise refusals[0]


@requirement("gemm.shape.small")
def test_small(case: Case) -> None:
    """Products smaller than one tile are right."""
    case.search({"sizes": ("M >= 1", "N >= 1", "K >= 1", "M <= 20", "N <= 20", "K <= 20")})


@requirement("gemm.shape.aligned")
def test_aligned(case: Case) -> None:
    """Products of whole tiles, square or not, are right."""
    whole = tuple(f"{side} {x}" for side in "MNK" for x in (">= 16", "% 16 = 0"))
    case.search({"sizes": whole}, {"sizes": whole}, {"sizes": (*whole, "M = N", "N = K")}, shares=2)


@requirement("gemm.shape.tails")
def test_tails(case: Case) -> None:
    """Sizes on and beside the edges of tiles are right, in each dimension and several at once."""
    case.search(*({"sizes": (f"{x} >= 17", f"{x} % 16 != 0")} for x in "MNK"), shares=4)


@requirement("gemm.shape.sweep")
def test_sweep(case: Case) -> None:
    """The product is right as M, N and K each run up to 260, and near round sizes up to 16,384."""
    edges = [quarters << power for power in range(6, 12) for quarters in (5, 6, 7, 8)]
    edges += [300, 500, 1000, 2000, 3000, 5000, 10000]
    every = zip(*(case.random.sample(range(1, 261), 260) for _ in "MNK"), strict=True)
    slices: list[Slice] = [{"size": size} for size in every]
    for length in (edge + beside for edge in edges for beside in (-1, 0, 1)):
        size = [case.random.randint(2, 24) for _ in "MNK"]
        size[case.random.randrange(3)] = length
        slices.append({"size": tuple(size)})
    case.search(*slices, shares=6)


@requirement("gemm.shape.vectors")
def test_vectors(case: Case) -> None:
    """Products in which M, N or K is 1 are right."""
    case.search(*_in_any_order("= 1"))


@requirement("gemm.shape.empty")
def test_empty(case: Case) -> None:
    """K = 0 gives beta * C, or zeros, on dirty memory; an empty output writes nothing."""
    no_terms = {"sizes": ("M >= 1", "N >= 1", "K = 0")}
    no_batch = {"batch": ((0,), (0,)), "sizes": ("M <= 128", "N <= 128", "K <= 128")}
    empty: list[Slice] = [no_terms, no_batch, *_in_any_order("= 0")]
    case.search(*empty)
    # A library leaves early here, with an epilogue of its own, in which beta has its special cases.
    adding = ({**x, "bias": list(BIASES)} for x in empty)
    scaled = ({**no_terms, "bias": list(BIASES), "beta": x} for x in (0.0, list(BETAS)))
    case.search(*adding, *scaled, shares=3, optional=True)


@requirement(
    "gemm.shape.tiles", must_include=(lambda p: p.out.size > 2**16, "product of many tiles")
)
def test_tiles(case: Case) -> None:
    """Products with fewer, as many and more tiles than the device has cores are right."""
    cores, slices = case.device.facts.cores, list[Slice]()
    for count in (max(cores - 1, 1), cores, cores + 1, 2 * cores + 1, 21, 33, 65):
        rows = max(x for x in range(1, isqrt(count) + 1) if count % x == 0)
        for m, n in ((rows * 128, count // rows * 128 - 3), (count * 128 - 5, 24)):
            slices.append({"size": case.fit.snap((m, n, case.random.randint(24, 40)))})
    case.search(*slices)


@requirement("gemm.shape.deep")
def test_deep(case: Case) -> None:
    """Long sums into few outputs, where libraries split K, are right."""
    case.search({"sizes": ("M <= 128", "N <= 128", "K >= 4096")}, shares=3)


@requirement("gemm.shape.long")
def test_long(case: Case) -> None:
    """One dimension past 2^16, or past 2^16 tiles, with the others tiny, is right."""
    past_index, past_grid = (_in_any_order(f">= {x + 1}", "<= 32", "<= 32") for x in (2**16, 2**20))
    case.search(*past_index, shares=2)
    case.search(*past_grid, shares=2, optional=True)


@requirement("gemm.shape.regimes")
def test_regimes(case: Case) -> None:
    """Mixes of small, medium and large M, N and K are right, aligned and ragged."""
    case.search(*_in_any_order("<= 127", ">= 1001"), shares=6)


@requirement("gemm.shape.large")
def test_large(case: Case) -> None:
    """Products of hundreds to thousands in several dimensions at once are right."""
    case.search(*_in_any_order(">= 512", ">= 512"), shares=4)
    case.search(*_in_any_order(">= 513", ">= 513", ">= 513"), shares=3, optional=True)
