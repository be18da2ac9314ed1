"""Paths that are slow at every size, which no comparison with their neighbours can show."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.performance import sizing
from xconform.conformance.performance.timers import Job, seconds_of
from xconform.conformance.performance.trial import Trial, timing
from xconform.conformance.performance.yardsticks import library, peer_job, ways_round
from xconform.kernels import DType, Kernel, Problem
from xconform.kernels.operation import Product, Recipe

# For each operation, the choices that are known to change its path. Sizes are square.
_GROUPS: Recipe = {"groups": 8, "split": "even"}
_RECIPES: dict[str, list[Recipe]] = {
    "quantized": [{"activations": name} for name in ("bf16", "f16", "f32")],
    "fused": [{"activation": name} for name in ("relu", "gelu")],
    "grouped": [_GROUPS],
    "backward.grouped": [_GROUPS],
}


@requirement("performance.way-round", skips_reference=True)
def test_way_round(case: Case) -> None:
    """A product is not several times slower than in f32, or than padded to aligned sizes."""
    side = sizing.modest_size(case)
    sizes = (
        tuple(x - less * step for x, step in zip(side, case.fit.multiples, strict=True))
        for less in (0, 1)
    )
    _compare(case, [sizing.favourite(case.kernel, case.dtype, (m, n, k)) for m, n, k in sizes])


@in_each_family("performance.way-round.{}", skips_reference=True)
def test_ways_round(case: Case) -> None:
    """{} are not several times slower than the same result from plain dense products."""
    size = {"size": sizing.modest_size(case)}
    recipes = _RECIPES.get(case.fit.operation.operation, [{}])
    _compare(case, list(dict.fromkeys(case.fit.mix(size, recipe).product for recipe in recipes)))


def _compare(case: Case, problems: list[Product]) -> None:
    with timing(case) as trial:
        for problem in problems:
            if way := _best_way(trial, case.kernel, problem):
                excuse = partial(_library_ratio, trial, problem)
                trial.against(problem, way, trial.threshold("way-round"), excuse)
        if not case.problems:
            raise Unsupported("there is no other way to get these products")


def _best_way(trial: Trial, kernel: Kernel, problem: Product) -> Job | None:
    """It is timed by the host's clock. The device's would hide its many launches, and count the
    wait of an operator that reads its offsets back."""
    ways = (replace(job, on_host=True) for job in _ways(trial, kernel, problem))
    return min(ways, key=partial(seconds_of, trial.case.device), default=None)


def _ways(trial: Trial, kernel: Kernel, problem: Product) -> Iterator[Job]:
    """Only the vendor's library is set against other calls of it. A simple kernel would lose."""
    if kernel.origin == "vendor" and trial.case.device.ways_round(problem):
        yield from ways_round(trial, problem)
    elif problem.operation == Problem.operation and problem.dtype.itemsize < 4:
        with suppress(Unsupported):  # converting costs little beside a product of this size
            wide = sizing.favourite(kernel, DType.F32, problem.size)
            if job := peer_job(trial, kernel, wide):
                yield replace(job, name="the same product in f32")


def _library_ratio(trial: Trial, problem: Product) -> float:
    """A kernel is not blamed for a slow path of the vendor's library, which it may be calling."""
    if not ((kernel := library(trial)) and (job := peer_job(trial, kernel, problem))):
        return 1
    way = _best_way(trial, kernel, problem)
    return min(trial.measure(job, way)[0].value, 1) if way else 1
