"""A library is thousands of kernels behind a heuristic, and a bug lives in one of them."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, count, cycle
from math import prod
from random import Random
from typing import Any

from xconform.conformance.engine import signs
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import check_drawn, drawn_axes, effort
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.gemm import screen
from xconform.conformance.gemm.sweeping import sweep
from xconform.kernels import Pace
from xconform.kernels.arrangement import ALIASED, COLUMN, OFFSETS, ROW, STEPPED
from xconform.kernels.operation import Recipe, Size
from xconform.kernels.operations.dense import ALPHAS, AXES, BETAS

_SECONDS, _SECONDS_ON_DEVICE = 1.1, 10.0  # nominal
_HUNTING = 3  # times as many
_MOST_ELEMENTS, _SLOWEST_SECONDS = 2**25, 0.04
_USUAL_SHARE = 1 / 24  # of those
_GUIDED = 0.4  # the most problems that follow new kernels
# Libraries copy the other layouts to these before they choose a kernel.
_RARE = (*ALIASED, *STEPPED, "expanded")
_VARY = {axis: [x for x in AXES[axis] if x not in _RARE] for axis in AXES if "unit" not in axis}


@requirement("gemm.sweep")
def test_library(case: Case) -> None:
    """Thousands of products are right, with M, N and K up to 131,072 and any mix of options."""
    quick, leads = screen.Screen(case), list[Recipe]()
    on_host = bool(quick.bench.seconds_per_element)
    budget = (_SECONDS if on_host else _SECONDS_ON_DEVICE) * effort(case)
    budget *= _HUNTING if case.settings.until else 1
    sweep(quick, _problems(case, quick.nominal, leads, thrifty=on_host), budget, leads)


@in_each_family("gemm.sweep.{}")
def test_family(case: Case) -> None:
    """{} are right at sizes up to 131,072, with any mix of options."""
    kinds = cycle(_KINDS)

    def size(random: Random) -> Size:
        kind = next(kinds)
        while max(map(prod, combinations(found := kind(random)[0], 2))) > _MOST_ELEMENTS // 16:
            pass
        return found

    check_drawn(case, exact, sizes=size, vary=case.fit.operation.axes, seconds=0.7)


def _problems(case: Case, pace: Pace, leads: list[Recipe], thrifty: bool) -> Iterator[Any]:
    """Each kind in turn. One that is too large is drawn again, so that no kind is crowded out.

    Where size costs time, few problems may be near the limits.
    """
    random, kinds = case.random, _KINDS
    misses = 0
    for turn in count():
        guided = leads and random.random() < _GUIDED
        lead = leads.pop(random.randrange(len(leads))) if guided else None
        share = min(_USUAL_SHARE / (1 - random.random()) ** 0.6, 1) if thrifty else 1
        room, most = share * _MOST_ELEMENTS, 1e9 * pace.gflops * _SLOWEST_SECONDS * share**0.5
        for _ in range(50):
            needed, wanted = _near(random, lead) if lead else kinds[turn % len(kinds)](random)
            m, n, k = size = case.fit.snap(needed)
            if max(m * n, m * k, k * n) > room or 2 * m * n * k > most:
                continue
            if not lead:
                orders = {name: random.choice((ROW, COLUMN)) for name in "ab"}
                wanted = {**orders, **drawn_axes(random, _VARY, ("bias", "allocate")), **wanted}
            try:
                problem = case.fit.mix({"size": size}, wanted)
            except Unsupported:
                continue
            largest = max(layout.span for layout in problem.layouts.values())
            if largest <= room and problem.flops <= most and screen.takes(problem):
                yield problem
                misses = 0
                break
        else:
            if (misses := misses + 1) > 2 * len(kinds):
                return


def _side(random: Random, low: float, high: float) -> int:
    """Log-uniform from 2**low to 2**high, and mostly a multiple of 8, as fast kernels want."""
    side = round(2 ** random.uniform(low, high))
    multiple = random.choice((1, 8, 8, 8, 8, 16, 64))
    return side if side < multiple else side // multiple * multiple


def _shuffled(random: Random, *sides: int) -> Size:
    m, n, k = random.sample(sides, 3)
    return m, n, k


def _any(random: Random) -> tuple[Size, Recipe]:
    return (_side(random, 0, 17), _side(random, 0, 17), _side(random, 0, 17)), {}


def _decode(fewest: int, most: int, random: Random) -> tuple[Size, Recipe]:
    """A few rows, in one matrix or as a batch, times a large weight."""
    rows, n, k = random.randint(fewest, most), _side(random, 10, 14), _side(random, 10, 14)
    if random.random() < 0.2:
        return (1, n, k), {"batch": ((rows,), ()), "call": random.choice(("matmul", "linear"))}
    return (rows, n, k), {}


def _narrow(random: Random) -> tuple[Size, Recipe]:
    """One row or a few, times a deep weight of few columns."""
    rows = random.choice((1, 1, random.randint(2, 32)))
    return (rows, _side(random, 1, 8), _side(random, 10, 14)), {}


def _two_long(short: int, random: Random) -> tuple[Size, Recipe]:
    m, n, k = (_side(random, 0, 6) if i == short else _side(random, 10, 14) for i in range(3))
    return (m, n, k), {}


def _tall_and_thin(random: Random) -> tuple[Size, Recipe]:
    size = _shuffled(random, _side(random, 13, 17), _side(random, 0, 5), _side(random, 0, 5))
    scalars = {"alpha": random.choice((1.0, *ALPHAS[:-1])), "beta": random.choice((1.0, *BETAS))}
    return size, {"bias": random.choice(("full", "row")), **scalars}


def _deep(random: Random) -> tuple[Size, Recipe]:
    """Few outputs and a long sum, which libraries split in many ways."""
    return (_side(random, 0, 7), _side(random, 0, 7), _side(random, 12, 17)), {}


_SPECIAL: list[Callable[[Random], tuple[Size, Recipe]]] = [
    *(partial(_decode, *rows) for rows in ((1, 1), (2, 8), (9, 32))),
    *(partial(_two_long, short) for short in range(3)),
    *(_narrow, _tall_and_thin) * 3,
]
_KINDS = [kind for special in _SPECIAL for kind in (special, _any, _any)] + [_deep] * 4


def _near(random: Random, lead: Recipe) -> tuple[Size, Recipe]:
    """Likely the same kernel, or its sibling: with other tails, scalars or alignments."""
    size, recipe = list(lead["size"]), {axis: lead[axis] for axis in lead if axis != "size"}
    for side in random.sample(range(3), random.randint(1, 2)):
        step = random.choice((1, 8, 8, 8, 8)) * random.choice((-1, 1))
        step *= random.randint(1, max(size[side] // random.choice((32, 256)), 4))
        size[side] = min(max(size[side] + step, 1), signs.LONGEST)
    others: list[Recipe] = [
        {},
        {},
        {},
        {f"{random.choice(('a', 'b', 'out'))}.offset": random.choice(OFFSETS)},
    ]
    others += [{random.choice("ab"): random.choice((ROW, COLUMN))}, {"bias": "row"}]
    others.append({"bias": "full", "alpha": random.choice(ALPHAS), "beta": random.choice(BETAS)})
    return (size[0], size[1], size[2]), {**recipe, **random.choice(others)}
