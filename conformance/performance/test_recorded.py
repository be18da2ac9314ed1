"""Where the time of a workload's GEMMs goes, and what else would compute each of them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.gemm.recorded import nearest_taken
from xconform.conformance.performance import sizing
from xconform.conformance.performance.timers import Job, seconds_of
from xconform.conformance.performance.trial import Trial, timing
from xconform.conformance.performance.yardsticks import peer_job, peers, ways_round
from xconform.kernels import DType, Layout, Problem
from xconform.kernels.operation import Product


@requirement("performance.recorded", sizes="recorded")
def test_recorded(case: Case) -> None:
    """The GEMMs recorded from a model are timed, each beside the fastest other way to get it."""
    _time_each(case)


@in_each_family("performance.recorded.{}", but=sizing.COUNTED_ELSEWHERE, sizes="recorded")
def test_recorded_family(case: Case) -> None:
    """{} that were recorded from a model are timed, each beside the fastest other way."""
    _time_each(case)


def _time_each(case: Case) -> None:
    with timing(case) as trial:
        for line in case.settings.recorded:
            is_own = (type(line.product), line.product.dtype) == (case.fit.operation, case.dtype)
            if not (is_own and (problem := _to_time(case, line))):
                continue
            before = len(trial.ratios)
            trial.against(problem, partial(_fastest_other, trial, problem), 0)
            if len(trial.ratios) > before:
                calls = case.settings.calls.get(line, 1)
                name = _name(problem) + ("" if _is_same(problem, line.product) else ", simplified")
                case.series["throughput"][-1].update(product=name, calls=calls)


def _to_time(case: Case, line: Line) -> Product | None:
    """The nearest that the kernel takes, unless that is less work: one matrix of a batch."""
    problem: Product | None = None
    if type(line.product) is Problem:
        problem = nearest_taken(case, line.product)
    else:
        with suppress(Unsupported):
            problem = case.fit.mix({"size": line.product.size}, line.recipe or {}).product
    if problem and problem.flops == line.product.flops > 0 and sizing.is_affordable(case, problem):
        return problem
    return None


def _is_same(timed: Product, recorded: Product) -> bool:
    """Whether the result is allocated or written to `out` is the kernel's own choice."""
    return timed.operands == recorded.operands


def _fastest_other(trial: Trial, problem: Product) -> Job:
    """All are timed by the host's clock, so that each time has what its launches cost."""
    jobs = (replace(job, on_host=True) for job in _other_ways(trial, problem) if job)
    fastest = min(jobs, key=partial(seconds_of, trial.case.device), default=None)
    return fastest or replace(trial.job(problem), name="itself", on_host=True)


def _other_ways(trial: Trial, problem: Product) -> Iterator[Job | None]:
    kernel = trial.case.kernel
    yield from ways_round(trial, problem)
    for peer in peers(trial):
        yield peer_job(trial, peer, problem)
    if type(problem) is not Problem:
        return
    *batch, k, n = problem.b.shape
    by_row, by_column = Layout.dense(*batch, k, n), Layout.dense(*batch, n, k).transposed()
    others = {"B column-major": replace(problem, b=by_column)}
    if problem.b.strides[-2] < problem.b.strides[-1]:
        others = {"B row-major": replace(problem, b=by_row)}
    if problem.dtype.itemsize < 4:
        wide = replace(problem, dtype=DType.F32, out_dtype=DType.F32, scale_a=None, scale_b=None)
        others["the same product in f32"] = wide
    for name, other in others.items():
        if job := peer_job(trial, kernel, other):
            yield replace(job, name=name)


def _name(problem: Product) -> str:
    """Short enough for a row of the table. The point's `call` has the rest."""
    size = "x".join(map(str, problem.size))
    if type(problem) is not Problem:
        return f"{size} {problem.operation}"
    a, b = (
        name + (".T" if layout.strides[-2] < layout.strides[-1] else "")
        for name, layout in (("a", problem.a), ("b", problem.b))
    )
    batch = f"{problem.batches} of " if problem.batch else ""
    addend = "+c" if problem.c else ""
    are_whole = all(x.span == x.size and not x.offset for x in (problem.a, problem.b))
    return f"{batch}{size} {a}@{b}{addend}" + ("" if are_whole else ", views")
