"""Finds the plainest values, memory and history with which a problem still fails."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from xconform.conformance.engine.examining import Examiner
from xconform.conformance.engine.explain.repeating import fails_on_new_buffers
from xconform.conformance.engine.explain.trials import MANY_DRAWS
from xconform.conformance.engine.explain.witnessing import explains, is_in_witnessed_bug
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.judge.expected import TURNS
from xconform.conformance.engine.plan.prices import is_huge
from xconform.conformance.engine.run.histories import steps_of
from xconform.conformance.engine.space.axes import (
    EXACT_KINDS,
    FENCES,
    RANGE_KINDS,
    HistoryKind,
    ValueKind,
)
from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.meaning import floating_factors, meaningless
from xconform.conformance.engine.space.traits import likeness
from xconform.conformance.engine.verdicts import Failure
from xconform.kernels.dtypes import widen
from xconform.reports.model.effects import IMPRECISE, SLOW, WRONG

_DEAREST_SECONDS = 2.0  # nominal, of a second opinion
_FEW_ELEMENTS_SECONDS = 0.01  # a cheaper problem has few elements, and may pass once by luck
_SHORT = 256  # about the longest side of a problem that stands in for a dearer one
_FEW_ULPS = 2  # for each root of a term, that sums in the output's own type are off
_GROSS = 2.0**-5  # of the terms' magnitude: sums of random sign in bf16 lose about 2^-8 of it
_LARGE_PROBES = (ValueKind.ACCUMULATOR, ValueKind.ROUNDING)
_SMALL_BITS = 3  # scaled down to under 8, a probe is no larger than the whole numbers that pass
_SHARPEST = (ValueKind.INPUT_BITS, ValueKind.ACCUMULATOR, ValueKind.ROUNDING, ValueKind.NORMAL)


def plainest(examiner: Examiner, fault: Fault) -> Fault:
    """Being wrong on whole numbers spoils every other check too, and is then the cause."""
    if not fault.line or fault.effect == SLOW or fault.flaky or examiner.subject.pace.each_compile:
        return fault
    fit, tried = examiner.subject.fit, set() if fault.check else {fault.line}
    fault = _as_large_values(examiner, fault)
    while True:
        for line in _plainer(examiner, fault):
            if line not in tried and not meaningless(line, fit.arithmetic):
                tried.add(line)
                if (found := examiner.quietly(line)) and _needs_no_more(examiner, fault, found):
                    fault = _as_large_values(examiner, found)
                    tried.add(fault.line or line)
                    break
        else:
            return _as_wrong_answer(examiner, _as_rounding(examiner, fault))


def _as_large_values(examiner: Examiner, fault: Fault) -> Fault:
    """A probe would blame the precision for a fault that only its large numbers have met."""
    if not (fault.line and _passes_scaled_down(examiner, fault)):
        return fault
    lines = (replace(fault.line, values=x, data=turn) for x in RANGE_KINDS for turn in range(4))
    tries = (
        examiner.quietly(x) for x in lines if not meaningless(x, examiner.subject.fit.arithmetic)
    )
    return next(filter(None, tries), fault)


def _passes_scaled_down(examiner: Examiner, fault: Fault) -> bool:
    """Powers of two change no rounding, so a true loss of precision would stay."""
    line, staged, error = fault.line, fault.staged, fault.error
    if not (line and staged and isinstance(error, Failure)) or error.expected is None:
        return False
    if line.values not in _LARGE_PROBES or line.history is not HistoryKind.FRESH or fault.check:
        return False
    product, values, scale = line.product, staged.values, 1.0
    for name in floating_factors(product):
        shrinking = 2.0 ** -max(int(np.frexp(abs(values[name]).max())[1]) - _SMALL_BITS, 0)
        values[name], scale = values[name] * shrinking, scale * shrinking
    if scale == 1:
        return False
    try:
        examiner.announce(line)
        got = widen(staged.with_values(values).run(examiner.subject.kernel)) / scale
    except Exception:
        return False
    finally:
        examiner.running = None
    return bool((abs(got - error.expected) <= error.allowed).all())


def _needs_no_more(examiner: Examiner, fault: Fault, plainer: Fault) -> bool:
    """A probe has large numbers too, and a call with less history may get addresses used before."""
    assert fault.line is not None
    assert plainer.line is not None
    if fault.line.values in RANGE_KINDS and _passes_scaled_down(examiner, plainer):
        return False
    if fault.line.history is plainer.line.history:
        return True
    if plainer.fatal or any(cause.covers(plainer.line) for cause in examiner.causes):
        return True
    listed = is_in_witnessed_bug(examiner, plainer.problem)
    return listed or fails_on_new_buffers(examiner, plainer.line)


def _plainer(examiner: Examiner, fault: Fault) -> Iterator[Line]:
    """The plainest first."""
    assert fault.line is not None
    line, subject = fault.line, examiner.subject
    if fault.check or line.recipe is None:  # a product that was given whole
        if stand_in := _stand_in(examiner, fault):
            yield stand_in
        if not fault.check and not line.traits:
            return
    if is_huge(line) or subject.prices.of(line, screened=False) > _DEAREST_SECONDS:
        return
    bare = Line(line.product, line.recipe, variant=line.variant, picked=line.picked, data=line.data)
    if line.traits != bare.traits or fault.check:
        yield bare
        if subject.prices.of(bare, screened=False) < _FEW_ELEMENTS_SECONDS:
            yield replace(bare, data=line.data + TURNS)
    if fault.check:
        return
    if line.recipe and line.values is ValueKind.RESULT_SCALE:  # which goes with no other values
        yield from filter(None, [subject.fit.line({**line.recipe, "result scale": False})])
    if line.memory in FENCES and not line.fenced:
        operands = line.product.operands.items()
        yield from (replace(line, fenced=name) for name, x in operands if not x.in_output)
    if line.history is not HistoryKind.FRESH:
        yield from _calls_alone(line, subject.fit, fault)
        earlier = list(HistoryKind)[1 : list(HistoryKind).index(line.history)]
        yield from (replace(line, history=kind) for kind in earlier)
        yield replace(line, values=ValueKind.WHOLE)
    # Where a cause was seen to need these very values, no plainer ones did.
    proofs = (cause.minimal.line for cause in examiner.causes if cause.covers(line))
    if line.values not in EXACT_KINDS and not any(x and x.values is line.values for x in proofs):
        yield from _plainer_values(line)


def _calls_alone(line: Line, fit: Fit, fault: Fault) -> Iterator[Line]:
    """One of the calls may be wrong with no history at all."""
    calls = [step.line for step in steps_of(line, fit)]
    if fault.staged:
        calls = [call for call in calls if call.product == fault.staged.problem]
    return iter({call.product: call for call in calls}.values())


def _plainer_values(line: Line) -> Iterator[Line]:
    kinds = [*_SHARPEST, *(RANGE_KINDS if line.values in RANGE_KINDS else ())]
    for kind in kinds[: kinds.index(line.values)] if line.values in kinds else kinds:
        # Two seeds in a row probe either factor.
        yield from (replace(line, values=kind, data=line.data + turn) for turn in range(2))


def _stand_in(examiner: Examiner, fault: Fault) -> Line | None:
    """The most alike problem that has a recipe, made small if it is dear."""
    assert fault.line is not None
    subject, manner = examiner.subject, {} if fault.check else fault.line.manner
    alike = likeness(subject.fit, fault.line)
    if not alike or alike.recipe is None:
        return None
    if subject.prices.of(alike) > _DEAREST_SECONDS:
        m, n, k = (min(side, _SHORT + side % _SHORT) for side in alike.product.size)
        alike = subject.fit.line({**alike.recipe, "size": subject.fit.snap((m, n, k))})
    return alike and subject.prices.economical(replace(alike, **manner))


def _as_rounding(examiner: Examiner, fault: Fault) -> Fault:
    """Sums of whole numbers that outgrow the output's type may be off only through a narrow
    accumulator. That is a loss of precision, if its probe says so."""
    if not (fault.line and fault.ulps**2 <= _FEW_ULPS**2 * fault.problem.depth):
        return fault
    probe = replace(fault.line, values=ValueKind.ACCUMULATOR)
    if meaningless(probe, examiner.subject.fit.arithmetic):
        return fault
    tries = (examiner.quietly(replace(probe, data=probe.data + turn)) for turn in range(3))
    found = next(filter(None, tries), None)
    return found if found and not getattr(found.error, "shows", ()) else fault


def _as_wrong_answer(examiner: Examiner, fault: Fault) -> Fault:
    """Real values may meet a wrong answer that a draw or two of whole numbers miss by luck.

    Not every rare failure counts: whole numbers show a narrow accumulator now and then too.
    """
    if not fault.line or fault.check or fault.effect != IMPRECISE:
        return fault
    whole = replace(fault.line, values=ValueKind.WHOLE)
    if examiner.subject.prices.of(whole, screened=False) >= _FEW_ELEMENTS_SECONDS:
        return fault
    if any(cause.is_like(fault) and cause.covers(fault.line) for cause in examiner.causes):
        return fault
    if _is_listed(examiner, fault):
        return fault
    for draw in range(MANY_DRAWS):
        found = examiner.quietly(replace(whole, data=whole.data + draw * TURNS))
        if found and found.effect == WRONG and (_is_gross(found) or _is_listed(examiner, found)):
            return found
    return fault


def _is_listed(examiner: Examiner, fault: Fault) -> bool:
    return any(explains(examiner, bug, fault) for bug in examiner.bugs)


def _is_gross(fault: Fault) -> bool:
    """Whether a result of whole numbers is further off than any rounding would take it."""
    staged, error = fault.staged, fault.error
    if not (staged and isinstance(error, Failure)) or staged.got is None or error.expected is None:
        return False
    size = np.maximum(staged.problem.magnitude(staged.values) + abs(error.expected), 1)
    return bool((abs(widen(staged.got) - error.expected) > error.allowed + _GROSS * size).any())
