"""Answers a reader's first question about a fault: does it spoil the sizes that I use?

The plainest problem that fails is run again with one side changed at a time, and all else kept.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from xconform.conformance.engine.causes import Cause, Surroundings
from xconform.conformance.engine.examining import Examiner
from xconform.conformance.engine.explain.diagnosing import library_kernels, with_kernels
from xconform.conformance.engine.explain.minimising import BATCH, minimised, resized
from xconform.conformance.engine.explain.trials import Trials
from xconform.conformance.engine.explain.witnessing import explains
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.judge.checking import check as check_line
from xconform.conformance.engine.judge.expected import TURNS
from xconform.conformance.engine.plan.prices import is_huge
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Inconclusive, NoSandbox, NotRun, Unsupported
from xconform.conformance.known import KnownBug
from xconform.kernels.layout import round_up
from xconform.reports.model.conditions import SOME_VALUES
from xconform.reports.model.effects import SLOW

_USUAL_LENGTHS = (4096, 1024, 128, 8192, 16, 2048, 512)  # those that models have most come first
# For one cause. A run meets about 30 known bugs, so all their surveys take a few seconds.
_NOMINAL_SECONDS, _REAL_SECONDS, _DEAREST_SECONDS = 0.6, 5.0, 0.1
_MINIMISING = 0.1  # of what a new cause may spend on its trials
# A result of few elements may be right by luck, so it has to pass on several draws of data.
_FEW_OUTPUTS, _LUCKY_DRAWS = 16, 4


def survey(examiner: Examiner, causes: Sequence[Cause]) -> None:
    """Give each cause its surroundings. Raises `DeviceLost` if the device answers no more."""
    subject, done = examiner.subject, examiner.state.surveyed
    for cause in (cause for cause in causes if _can_be_surveyed(examiner, cause)):
        # A bug that models meet is worth a survey in each dtype. One serves for any other.
        key = (cause.bug, subject.device, cause.ordinary and subject.dtype) if cause.bug else cause
        if key not in done:
            done.add(key)
            with suppress(NoSandbox, NotRun, Unsupported, Inconclusive):
                if cause.bug:
                    cause.minimal = _plainest(examiner, cause.minimal, cause.bug)
                cause.surroundings = _surroundings(examiner, cause)


def _can_be_surveyed(examiner: Examiner, cause: Cause) -> bool:
    """Where a fault shows only sometimes or with some values, a pass would say nothing."""
    fault, line = cause.minimal, cause.minimal.line
    if not (line and line.recipe) or fault.check or fault.effect == SLOW or is_huge(line):
        return False
    if fault.flaky or SOME_VALUES in (cause.rule or ()):
        return False
    if fault.fatal and not (cause.bug or cause.rule):  # nothing tells which sizes cost a process
        return False
    return not examiner.subject.pace.compile


def _plainest(examiner: Examiner, seen: Fault, bug: KnownBug) -> Fault:
    """A known bug is met in a random problem, and has not been minimised as a new fault is."""
    assert seen.line is not None
    # Off the CPU, each death takes seconds.
    if seen.fatal and examiner.subject.device.facts.kind != "cpu":
        return seen
    tried = (_failure(examiner, line) for line in _examples(examiner, seen.line, bug))
    found = next((x for x in tried if x and explains(examiner, bug, x)), None)
    if not (found or seen.fatal):
        trials = Trials(examiner, seen, bug, share=_MINIMISING)
        found = trials.faults[minimised(trials, seen.line)]
    if not found or found is seen:
        return seen
    kernels = library_kernels(examiner, found.line_of_variant, launch=not found.fatal)
    return with_kernels(replace(found, staged=None, error=None), kernels)


def _examples(examiner: Examiner, like: Line, bug: KnownBug) -> Iterator[Line]:
    for line in map(Line.parse, bug.examples):
        if (type(line.product), line.product.dtype) == (type(like.product), like.product.dtype):
            with suppress(Unsupported):
                yield examiner.subject.fit.adopt(line)


def _surroundings(examiner: Examiner, cause: Cause) -> Surroundings:
    found, seconds, deadline = Surroundings(), 0.0, monotonic() + _REAL_SECONDS
    for line in _neighbours(examiner, cause.minimal):
        price = examiner.subject.nominal_prices.of(line, screened=False)
        if price > _DEAREST_SECONDS or (cause.minimal.fatal and cause.covers(line)):
            continue
        if (seconds := seconds + price) > _NOMINAL_SECONDS or monotonic() > deadline:
            break
        with suppress(Unsupported, Inconclusive):
            if not (fault := _failure(examiner, line)):
                found.passing += [] if _is_refused(examiner, line) else [line.product.size]
            elif _is_own(examiner, cause, fault):
                found.failing.append(line.product.size)
    return found


def _neighbours(examiner: Examiner, fault: Fault) -> Iterator[Line]:
    """Problems that differ from the failing one in the length of one side alone."""
    origin, fit = fault.line, examiner.subject.fit
    assert origin is not None
    size = origin.product.size
    lengths = [
        (_USUAL_LENGTHS[0], own - step, own + step, round_up(own + 1, 128), *_USUAL_LENGTHS[1:])
        for own, step in zip(size, fit.multiples, strict=True)
    ]
    seen = {size}
    for turn in zip(*lengths, strict=True):
        for side in (side for side in range(BATCH) if turn[side] > 0):
            line = fit.line(resized(fit, origin, side, turn[side]), **origin.manner)
            if line and (other := line.product.size) not in seen and line.product.out.size:
                seen.add(other)
                if sum(x != y for x, y in zip(other, size, strict=True)) == 1:
                    yield line


def _failure(examiner: Examiner, line: Line) -> Fault | None:
    is_small = line.product.out.size < _FEW_OUTPUTS or line.product.depth < 3
    draws = range(_LUCKY_DRAWS if is_small else 1)
    lines = (replace(line, data=line.data + draw * TURNS) for draw in draws)
    return next(filter(None, map(examiner.examine, lines)), None)


def _is_refused(examiner: Examiner, line: Line) -> bool:
    """Beyond a kernel's stated limits, an error is no fault. It is no right answer either."""
    product: Any = line.product
    if examiner.subject.kernel.refuses(product):
        try:
            check_line(examiner.subject, line)
        except Exception:
            return True
    return False


def _is_own(examiner: Examiner, cause: Cause, fault: Fault) -> bool:
    if cause.bug:
        return explains(examiner, cause.bug, fault)
    return cause.is_like(fault) and cause.covers(fault.line)
