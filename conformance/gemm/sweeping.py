"""Puts a stream of problems through the screen, for as long as a case has time."""

from collections.abc import Iterator
from itertools import islice
from math import inf

from xconform.conformance.engine.case import TOO_SLOW, Case, small_first
from xconform.conformance.engine.pacing import cost
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.gemm.screen import Screen, on_signs
from xconform.kernels import Problem
from xconform.kernels.operation import Recipe

_CHUNK = 500  # problems at a time
# After a chunk with few new kernels: one chunk in so many is traced, and time passes faster.
_FEW_KERNELS, _TRACED, _HURRY = 20, 8, 2
_DEAR_SECONDS = 0.02


def sweep(quick: Screen, stream: Iterator[Problem], budget: float, leads: list[Recipe]) -> None:
    """`budget` is in nominal seconds. Problems that meet a new kernel are added to `leads`."""
    case, nominal = quick.case, quick.nominal
    case.replay(on_signs)
    hurries = case.settings.level == "quick" and not case.settings.until
    spent, measured, done, dull = 0.0, 0.0, 0, 0

    def affordable() -> Iterator[Problem]:
        nonlocal spent
        while spent < budget and (problem := next(stream, None)):
            spent += quick.seconds(problem) * (_HURRY if dull and hurries else 1)
            yield problem

    problems = affordable()
    if nominal.assumed and quick.bench.seconds_per_element:
        listed = list(problems)
        problems = map(listed.__getitem__, small_first(listed))
    most = inf if case.settings.problems else 2 * budget
    while measured <= most:
        chunk = []
        for problem in islice(problems, _CHUNK):
            if nominal.assumed:  # it gets the first of the same problems
                measured += case.pace.seconds(problem)
                if done == case.settings.problems or measured > most:
                    break
                case.prefix = done = done + 1
            chunk.append(problem)
        if not chunk:
            break
        # Tracing takes a third of the time, so it is mostly left off once it finds little.
        before, trace = len(case.coverage), dull % _TRACED == 0
        _check(case, quick, chunk, leads, trace)
        if case.is_late():
            break
        dull = dull + 1 if before and len(case.coverage) - before < _FEW_KERNELS else 0
    if not case.problems:
        raise Unsupported(TOO_SLOW)
    if case.coverage:
        case.measurements["distinct kernels"] = len(case.coverage)


def _check(
    case: Case, quick: Screen, chunk: list[Problem], leads: list[Recipe], trace: bool
) -> None:
    suspects, names = quick.suspects(chunk, trace)
    if len(names) != len(chunk):
        routes = map(case.kernel.route, chunk)
        names = [{route.name} if route else set() for route in routes]
    for problem, own in zip(chunk, names, strict=True):
        leads += [vars(problem)["recipe"]] * (not own <= case.coverage)
        case.coverage |= own
    flagged = set(map(id, suspects))
    case.problems.extend(problem for problem in chunk if id(problem) not in flagged)
    # The ordinary check has the last word.
    for problem in sorted(suspects, key=lambda problem: cost(case.pace, problem)):
        if cost(case.pace, problem) < _DEAR_SECONDS or not case.judge.is_explained(problem):
            case.judge.attempt(problem, on_signs, shrink=True)
