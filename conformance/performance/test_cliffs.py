"""Calls that do the same work, or nearly, must take about the same time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.performance import sizing
from xconform.conformance.performance.timers import Job, seconds_of
from xconform.conformance.performance.trial import Trial, timing
from xconform.conformance.performance.yardsticks import library, peer_job
from xconform.kernels import Kernel, Problem
from xconform.kernels.arrangement import COLUMN, ROW, Arrangement
from xconform.kernels.dtypes import MOST_USED
from xconform.kernels.operation import Recipe

Pairs = Callable[[Case, int], Iterator[tuple[Recipe, Recipe]]]
"""For a side: recipes, each with the choices that turn it into a call that must be as fast."""

_cliff = partial(requirement, dtypes=MOST_USED, skips_reference=True)
_ONE, _FAR = ((1,), (1,)), 262144
_CHEAP_SIDE = 512
_IN_STEP = 1.4


@_cliff("performance.cliff.unit-dimension")
def test_unit_dimension(case: Case) -> None:
    """A dimension of size 1 added to an operand, with any stride, costs no time."""
    _no_cliff(case, _unit_dimensions, "equivalent")


def _unit_dimensions(case: Case, s: int) -> Iterator[tuple[Recipe, Recipe]]:
    cube = {"size": (s, s, s)}
    yield cube, {"batch": _ONE}
    yield cube, {"batch": _ONE, "a.unit": 0, "b.unit": _FAR}
    yield cube, {"batch": ((1,), ()), "call": "matmul"}
    yield cube, {"batch": ((), (1,)), "call": "matmul"}
    yield {**cube, "call": "linear"}, {"batch": ((1, 1), ()), "a.unit": _FAR}
    for name, size in (("a", (1, 2 * s, s)), ("b", (2 * s, 1, s))):
        yield {"size": size}, {f"{name}.unit": _FAR}
    if case.kernel.origin == "vendor":
        # One token of each of many sequences, as a decoder multiplies them.
        tokens = {"size": (1, s, s), "batch": ((min(s // 4, 256),), ()), "call": "matmul"}
        yield tokens, {"a.unit": _FAR}
        if case.kernel.name == "native":  # a library's matmul knows that this is one product
            yield {"size": (min(s // 4, 256), s, s)}, tokens


@_cliff("performance.cliff.vector")
def test_vector(case: Case) -> None:
    """A product whose M, N or K is 1 takes little longer than one where it is 2."""
    _no_cliff(case, _vectors, "equivalent", per_call=True)
    with timing(case) as trial:
        if vendors := library(trial):
            _hold_to_library(trial, vendors)


def _hold_to_library(trial: Trial, library: Kernel) -> None:
    """A kernel that has the library's speed at 2 must have it at 1, but for its own overhead.

    Libraries are several times faster at 1, which would hide a cliff in a kernel built on one.
    """
    case, overheads = trial.case, {}
    side = sizing.side(case.device, case.kernel, case.dtype)
    for two, one in _taken(case, _vectors(case, side)):
        job = peer_job(trial, library, two)
        ratio = job and trial.measure(trial.job(two), job)[0]
        if not ratio or not 1 / _IN_STEP < ratio.value < _IN_STEP:
            return
        overheads[one] = max(ratio.seconds - ratio.yardstick_seconds, 0)
    for one, overhead in overheads.items():
        if job := peer_job(trial, library, one):
            seconds = seconds_of(case.device, job)
            trial.against(one, job, trial.threshold("similar") * seconds / (seconds + overhead))


def _vectors(case: Case, s: int) -> Iterator[tuple[Recipe, Recipe]]:
    s *= 2 if s <= _CHEAP_SIDE else 1  # or the launch would be most of the time
    for axis in range(3):
        two, one = (tuple(n if i == axis else s for i in range(3)) for n in (2, 1))
        yield {"size": case.fit.snap((two[0], two[1], two[2]))}, {"size": one}
    yield {"size": case.fit.snap((2, s, s)), "b": COLUMN}, {"size": (1, s, s)}
    if case.kernel.name == "native":
        # (A x)' is x' A': one matrix, read in the same order.
        row, column = {"size": (1, s, s), "a": ROW}, {"size": (s, 1, s), "b": ROW}
        for by_row, by_column in ((COLUMN, ROW), (ROW, COLUMN)):
            yield {**column, "a": by_column}, {**row, "b": by_row}
            yield {**row, "b": by_row}, {**column, "a": by_column}


@_cliff("performance.cliff.few-rows")
def test_few_rows(case: Case) -> None:
    """A product of a few rows, as in a decoder, takes little longer than one of 32."""
    _no_cliff(case, _few_rows, "similar", per_call=True)


def _few_rows(case: Case, s: int) -> Iterator[tuple[Recipe, Recipe]]:
    for rows, order in product((4, 16), (ROW, COLUMN)):
        yield {"size": case.fit.snap((32, s, s)), "b": order}, {"size": case.fit.snap((rows, s, s))}


@_cliff("performance.cliff.batch")
def test_batch(case: Case) -> None:
    """A batch of two runs at about the rate of one product, also where it shares an operand."""
    batches = (((2,), (2,)), ((2,), ()), ((), (2,)))
    changes = [{"batch": batch, "call": "matmul"} for batch in batches]
    _no_cliff(case, partial(_on_cube, changes), "similar")


@_cliff("performance.cliff.transposed")
def test_transposed(case: Case) -> None:
    """A transposed operand or output costs little time."""
    changes = [{"a": COLUMN}, {"b": COLUMN}, {"a": COLUMN, "b": COLUMN}, {"out": COLUMN}]
    _no_cliff(case, partial(_on_cube, changes), "similar")


@_cliff("performance.cliff.size")
def test_size(case: Case) -> None:
    """Sizes beside a power of two, odd ones included, run at about its rate."""
    _no_cliff(case, _neighbours, "similar")


def _neighbours(case: Case, s: int) -> Iterator[tuple[Recipe, Recipe]]:
    # One row or column more can cost a whole wave of tiles, so only K goes up.
    (m, n, k), (i, j, h) = case.fit.snap((s, s, s)), case.fit.multiples
    sizes = [(m - i, n, k), (m, n - j, k), (m, n, k - h), (m, n, k + h), (m - i, n - j, k - h)]
    for size in sizes:
        if min(size) > 0.75 * s:
            yield {"size": (m, n, k)}, {"size": size}


@_cliff("performance.cliff.alignment")
def test_alignment(case: Case) -> None:
    """An operand that is offset or padded by one element costs little time."""
    changes: list[Recipe] = [{f"{name}.offset": 1} for name in ("a", "b", "out")]
    changes.append({"a": Arrangement(pad=1), "b": Arrangement(pad=1)})
    _no_cliff(case, partial(_on_cube, changes), "similar")


@_cliff("performance.cliff.epilogue")
def test_epilogue(case: Case) -> None:
    """A bias, alpha and beta cost little time."""
    _no_cliff(case, _epilogues, "similar")


def _epilogues(case: Case, s: int) -> Iterator[tuple[Recipe, Recipe]]:
    cube = {"size": case.fit.snap((s, s, s))}
    yield cube, {"bias": "row"}
    yield cube, {"bias": "full", "alpha": 2.0, "beta": 0.5}
    yield {**cube, "b": COLUMN}, {"bias": "row"}  # a linear layer


def _on_cube(changes: Sequence[Recipe], case: Case, s: int) -> Iterator[tuple[Recipe, Recipe]]:
    return (({"size": case.fit.snap((s, s, s))}, change) for change in changes)


def _no_cliff(case: Case, pairs: Pairs, threshold: str, per_call: bool = False) -> None:
    if sizing.is_emulated(case.device, case.dtype):
        raise Unsupported(f"with no matrix units for {case.dtype}, no path is promised to be fast")
    with timing(case) as trial:
        side = sizing.side(case.device, case.kernel, case.dtype)

        @cache
        def plain(problem: Problem) -> Job:
            return replace(trial.job(problem), name=str(problem), per_call=per_call)

        # Libraries change paths with the size, so a second is tried where it is cheap.
        for s in (side, side // 2) if side == _CHEAP_SIDE else (side,):
            for base, problem in _taken(case, pairs(case, s)):
                excuse = partial(_library_ratio, trial, problem, base, per_call)
                trial.against(problem, partial(plain, base), trial.threshold(threshold), excuse)


def _taken(case: Case, pairs: Iterator[tuple[Recipe, Recipe]]) -> Iterator[tuple[Problem, Problem]]:
    for recipe, change in pairs:
        if (base := case.fit.takes(recipe)) and (other := case.fit.takes({**recipe, **change})):
            yield base, other


def _library_ratio(trial: Trial, problem: Problem, base: Problem, per_call: bool) -> float:
    """A kernel is not blamed for a cliff of the vendor's library, which it may well be calling."""
    if not (vendors := library(trial)):
        return 1
    job, other = peer_job(trial, vendors, problem), peer_job(trial, vendors, base)
    if not (job and other):
        return 1
    return min(trial.measure(job, replace(other, per_call=per_call))[0].value, 1)
