"""Fits the GEMMs that were recorded from a model to a kernel."""

from collections.abc import Iterator
from dataclasses import replace

from xconform.conformance.engine.case import Case
from xconform.devices import Unsupported
from xconform.kernels import Problem


def recorded_problems(case: Case) -> list[Problem]:
    """Each as it was recorded, or else as near as the kernel takes it. The case notes how many."""
    products = (line.product for line in case.settings.recorded)
    own = [one for one in products if type(one) is Problem and one.dtype is case.dtype]
    if not own:
        raise Unsupported(f"no GEMM was recorded in {case.dtype}")
    taken = [nearest_taken(case, one) for one in own]
    if not any(taken):
        raise Unsupported(case.fit.refuses(list(_nearest(case, own[0]))[-1]))
    same = sum(
        found is not None and replace(found, output=one.output) == one
        for one, found in zip(own, taken, strict=True)
    )
    case.measurements.update(
        {
            "as recorded": same,
            "simplified": len(own) - same - taken.count(None),
            "left out": taken.count(None),
        }
    )
    return list(dict.fromkeys(filter(None, taken)))


def nearest_taken(case: Case, problem: Problem) -> Problem | None:
    return next((one for one in _nearest(case, problem) if not case.fit.refuses(one)), None)


def _nearest(case: Case, problem: Problem) -> Iterator[Problem]:
    """The problem, then without its epilogue, then one plain product of its size."""
    plain = case.fit.build({"size": problem.size})
    bare = replace(problem, c=None, alpha=1.0, beta=0.0, form="bmm" if problem.batch else "mm")
    for one in (problem, bare):
        yield one
        yield replace(one, output="given")
        yield replace(one, output=plain.output, out_dtype=plain.out_dtype)
    yield plain
