"""Tries a failure again, to tell a steady fault from an intermittent one."""

from collections import deque
from dataclasses import replace
from itertools import islice, takewhile
from math import ceil
from time import monotonic

from xconform.conformance.engine.examining import Examiner
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.judge.expected import TURNS
from xconform.conformance.engine.plan.sizes import PLAIN_SIZE
from xconform.conformance.engine.space.axes import HistoryKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.meaning import meaningless
from xconform.reports.model.effects import IMPRECISE, WRONG

# A fault that strikes every second launch gets through the fewest once in 4,000 times, and one that
# strikes nine in ten gets through the most once in 150.
_FEWEST_TRIES, _MOST_TRIES, _SECONDS = 12, 48, 0.3
_MOST_SECONDS = 3.0  # real ones, since a library's slow path may take 30 times its price
# For an intermittent fault to show again: one in 50 launches then stays away once in 3,000 times.
_MOST_WAITS, _WAITING_SECONDS = 400, 2.0
_HELD = 16  # failures whose operands are kept, so that the next try cannot get their addresses
_ANSWERS = 5  # that must agree, since a race may have a few
# Failures after which an earlier call counts as the reason. Chance gives them once in 1,000 times.
_STEADY = 10
_NEIGHBOURS = 8  # draws of that history, each of which is another neighbour


def tried_again(examiner: Examiner, fault: Fault, thoroughly: bool) -> Fault:
    """Sets `repeats`, and `flaky` if it passes or fails in another of its calls."""
    assert fault.line is not None
    tries = 1
    if thoroughly and not (fault.check or fault.fatal):
        price = examiner.subject.prices.of(fault.line, screened=False)
        tries = min(
            max(int(_SECONDS / price), min(int(_WAITING_SECONDS / price), _FEWEST_TRIES), 1),
            ceil(_MOST_TRIES * examiner.subject.settings.explaining),
        )
    answers, held = [fault.answer], deque[Fault](maxlen=_HELD)
    until = monotonic() + _MOST_SECONDS
    for _ in takewhile(lambda turn: not turn or monotonic() < until, range(tries)):
        again = examiner.quietly(fault.line, fault.check)
        if not again or (again.launches != fault.launches and not fault.check):
            return as_intermittent(fault)
        # A second fault, which is intermittent, may have struck the first try too.
        if again.answer and again.answer in answers and not fault.repeats:
            fault = replace(fault, answer=again.answer, repeats=True)
        answers.append(again.answer)
        held.append(again)
    return fault


def fails_on_new_buffers(examiner: Examiner, line: Line) -> bool:
    """Whether it fails several times, each with its operands at other addresses."""
    price, held = examiner.subject.prices.of(line, screened=False), list[Fault | None]()
    while all(held) and len(held) < min(_SECONDS / price, _HELD):
        held.append(examiner.quietly(line))
    return all(held)


def as_intermittent(fault: Fault) -> Fault:
    """A result that is within the bound on one try and not on the next is a wrong one."""
    if fault.effect == IMPRECISE and not fault.check:
        return replace(fault, flaky=True, effect=WRONG, shows=frozenset())
    return replace(fault, flaky=True)


def waited_for(examiner: Examiner, line: Line) -> Fault | None:
    """The failure of a problem that fails only sometimes, if it comes within many tries."""
    price = examiner.subject.prices.of(line, screened=False)
    tries = (examiner.quietly(line) for _ in range(min(int(_WAITING_SECONDS / price), _MOST_WAITS)))
    return next(filter(None, tries), None)


def on_plain_problem(examiner: Examiner) -> Fault | None:
    """An intermittent fault's failure on one problem that is the same in every run.

    Chance decides which other problems it strikes, so two runs may have no other answer to compare.
    """
    fit = examiner.subject.fit
    if not (line := fit.line({"size": fit.snap(PLAIN_SIZE)})):
        return None
    faults = list(islice(iter(lambda: waited_for(examiner, line), None), _ANSWERS))
    if len(faults) < 2 or not faults[0].answer:
        return None
    return replace(faults[0], flaky=True, repeats=len({one.answer for one in faults}) == 1)


def with_earlier_call(examiner: Examiner, line: Line) -> Fault | None:
    """A steady failure of `line` after another call, which it may have followed by chance."""
    kinds = [(HistoryKind.SAME_SIZE, 0), (HistoryKind.SAME_BUFFERS, 0), (HistoryKind.AFTER_NAN, 0)]
    kinds += [(HistoryKind.AFTER_NEIGHBOUR, draw) for draw in range(_NEIGHBOURS)]
    for kind, draw in kinds:
        later = replace(line, history=kind, data=line.data + draw * TURNS)
        if meaningless(later, examiner.subject.fit.arithmetic):
            continue
        if found := _second_call_fails(examiner, later):
            return found
    return None


def _second_call_fails(examiner: Examiner, line: Line) -> Fault | None:
    """Every time, unless the first has: that one may have followed another by chance, too."""
    held: list[Fault] = []
    while len(held) < 3 * _STEADY and (fault := examiner.quietly(line)):
        held.append(fault)
        if sum(one.launches == 2 for one in held) == _STEADY:
            return fault
    return None
