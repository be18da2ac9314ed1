"""Puts a failure down to its cause: a known bug, a cause that was met before, or a new one."""

from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from xconform.conformance.engine.causes import Cause
from xconform.conformance.engine.examining import Examiner
from xconform.conformance.engine.explain.confirming import confirmed_rule
from xconform.conformance.engine.explain.diagnosing import (
    is_special,
    library_kernels,
    with_kernels,
    with_likely_cause,
)
from xconform.conformance.engine.explain.minimising import minimised, nearest
from xconform.conformance.engine.explain.probing import Probe
from xconform.conformance.engine.explain.simplifying import plainest
from xconform.conformance.engine.explain.trials import Trials
from xconform.conformance.engine.explain.witnessing import explains
from xconform.conformance.engine.faults import EDGE_CONTEXTS, Fault
from xconform.conformance.engine.judge.expected import TURNS
from xconform.conformance.engine.plan.prices import is_huge
from xconform.conformance.engine.space.axes import EXACT_KINDS, HistoryKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.traits import is_ordinary, profile
from xconform.reports.model.conditions import SOME_VALUES, positive_conditions, span_of
from xconform.reports.model.effects import IMPRECISE, WRONG, family

_MOST_RULES = 12  # for one kernel, operation and dtype
_MOST_ATTEMPTS = 3  # to find the rule of like failures, after which they only join a list
_MOST_SLIDES = 3
_EXAMPLES = 5
_LUCK = 0.6  # the share of draws under which a failure of whole numbers rests on the data


class Attribution(NamedTuple):
    cause: Cause
    plain: Fault
    """The failure that it explains, with the plainest values, memory and history."""


def causes_of(examiner: Examiner, fault: Fault) -> list[Attribution]:
    """That of `fault` first. Any others were met on the way down from it."""
    plain, others = plainest(examiner, fault), list[Attribution]()
    for _ in range(_MOST_SLIDES):
        if cause := _met_before(examiner, plain):
            return [Attribution(cause, plain), *others]
        if not _can_be_varied(examiner, plain):
            break
        smallest, trials = _smallest(examiner, plain)
        cause = _met_before(examiner, smallest) or _explained(trials, smallest, plain)
        if cause.bug or cause.rule is None or profile(plain.problem).meets(cause.rule):
            return [Attribution(cause, plain), *others]
        others.append(Attribution(cause, smallest))
    cause = _met_before(examiner, plain) if others else None
    return [Attribution(cause or _without_rule(examiner, plain), plain), *others]


def beside_known_bug(examiner: Examiner, found: Attribution) -> Fault | None:
    """The failure of the nearest problem outside a known bug's trigger, which ought to pass."""
    bug, line, subject = found.cause.bug, found.plain.line, examiner.subject
    if not (bug and bug.trigger and line and _can_be_varied(examiner, found.plain)):
        return None
    if subject.kernel.origin == "user":  # mending its calls has shown that there is no other fault
        return None
    outside = nearest(subject.fit, line, lambda other: not bug.covers(other.product))
    if not outside or subject.prices.of(outside) > 4 * subject.prices.of(line):
        return None
    return examiner.quietly(outside)


def _can_be_varied(examiner: Examiner, fault: Fault) -> bool:
    line = fault.line
    if not line or line.recipe is None or fault.check or fault.flaky:
        return False
    return not (examiner.subject.pace.each_compile or is_huge(line))


def _met_before(examiner: Examiner, fault: Fault) -> Cause | None:
    for cause in (cause for cause in examiner.causes if cause.covers(fault.line)):
        # Real values may show a wrong answer where whole numbers were lucky, or could not be used.
        gross = family(cause.minimal.effect) == WRONG and fault.effect == IMPRECISE
        if (cause.is_like(fault) or gross) and not fault.check and SOME_VALUES not in cause.when:
            return cause
    for one in filter(None, (fault, _other_call(fault))):
        if bug := next((bug for bug in examiner.bugs if explains(examiner, bug, one)), None):
            # Its operands would stay in memory, for each of a case's many such failures.
            return Cause(replace(one, staged=None, error=None), ordinary=bug.ordinary, bug=bug)
    if not fault.check:
        # No probe has found a loss of precision, so real values have only met the same numbers.
        unprobed = fault.effect == IMPRECISE and not fault.shows
        for cause in (cause for cause in examiner.causes if cause.covers(fault.line)):
            if cause.is_like(fault) or (unprobed and family(cause.minimal.effect) == WRONG):
                return cause
    if shared := _of_same_kernels(examiner, fault):
        return shared
    listed = _list_for(examiner, fault)
    if listed and fault.line:
        known_enough = listed.minimal.fatal and listed.may_cover(fault.line)
        # One that is unlike all the others in its problem or its symptoms may be a second fault.
        attempts = _MOST_ATTEMPTS if listed.may_cover(fault.line) else 2 * _MOST_ATTEMPTS
        if known_enough or (listed.attempts >= attempts and fault.shows <= listed.shows):
            return _without_rule(examiner, fault)
    return None


def _other_call(fault: Fault) -> Fault | None:
    """The failure of another product among the calls of a history, as that product's own.

    Only where that cannot be tried: an empty product has no history of its own, and a failure that
    comes only sometimes cannot be made plainer.
    """
    product = fault.staged.problem if fault.staged and fault.line and not fault.check else None
    if product and product != fault.problem and (fault.flaky or not product.flops):
        return replace(fault, line=Line(product), context="")
    return None


def _of_same_kernels(examiner: Examiner, fault: Fault) -> Cause | None:
    """A library's kernel serves sizes that are scattered, so its fault may have no one rule."""
    alike = [
        cause
        for cause in examiner.causes
        if cause.kernels and cause.is_like(fault) and fault.shows <= cause.shows
        if cause.needs == Cause(fault).needs and cause.minimal.flaky == fault.flaky
    ]
    if not (alike and fault.line) or fault.check:
        return None
    kernels = library_kernels(examiner, fault.line_of_variant, launch=not fault.fatal)
    if found := next((cause for cause in alike if cause.kernels == kernels), None):
        found.failing = _examples(found.failing, [fault.line], found.minimal.line)
        found.ordinary |= _is_ordinary(fault, [fault.line])
    return found


def _enter(examiner: Examiner, cause: Cause, failing: list[Line]) -> None:
    """A new cause, with all that can be told of it."""
    minimal = cause.minimal
    if not minimal.check:
        kernels = library_kernels(examiner, minimal.line_of_variant, launch=not minimal.fatal)
        cause.kernels = kernels if is_special(examiner, kernels) else frozenset()
        cause.minimal = with_kernels(with_likely_cause(examiner, minimal, failing), kernels)
    examiner.causes.append(cause)
    examiner.state.origins[cause] = examiner.subject.spec


def _smallest(examiner: Examiner, fault: Fault) -> tuple[Fault, Trials]:
    """A smaller problem may fail on plainer values, and then get smaller again."""
    starts = set[Line]()  # two kinds of values may each lead to the other, on ever new data
    while True:
        assert fault.line is not None
        start, trials = replace(fault.line, data=0), Trials(examiner, fault)
        smallest = _with_operands(examiner, trials, minimised(trials, fault.line))
        fault = plainest(examiner, smallest)
        if start in starts or fault.line == smallest.line or not _can_be_varied(examiner, fault):
            return smallest, trials
        starts.add(start)


def _with_operands(examiner: Examiner, trials: Trials, line: Line) -> Fault:
    """Its failure once more, on data of a small seed if that shows it too."""
    failure = trials.faults[line]
    assert failure.line is not None
    if failure.fatal:
        line = replace(line, data=failure.line.data)
        may_be_late = failure.status == "crash" and not failure.lost and failure is not trials.like
        if may_be_late and not examiner.dies_alone(line):
            return trials.like  # it died of what an earlier trial had done
        return replace(failure, line=line)
    for data in dict.fromkeys((0, failure.line.data % TURNS, failure.line.data)):
        found = examiner.quietly(replace(line, data=data))
        if found and family(found.effect) == family(failure.effect):
            return found
    return failure


def _explained(trials: Trials, minimal: Fault, first: Fault) -> Cause:
    examiner, line = trials.examiner, minimal.line
    assert line is not None
    trials.faults[line] = minimal
    is_whole = line.values in EXACT_KINDS and line.history is not HistoryKind.AFTER_NEIGHBOUR
    if (share := trials.failing_share(line)) < (_LUCK if is_whole else 1):
        trials.rests_on_data(line)
    probe = Probe(trials)
    probe.around(replace(line, data=trials.manner["data"]))
    # To confirm a rule takes hundreds of mixes of options, and each would be a compile.
    room = sum(cause.rule is not None for cause in examiner.causes) < _MOST_RULES
    room = room and not (examiner.subject.pace.compile or trials.spent)
    found = confirmed_rule(probe) if room else None
    if found and not _is_one_more_point(examiner, found[0]):
        rule, probe = found
        if is_whole and share < _LUCK and _needs_values(trials, probe):
            rule = (*rule, SOME_VALUES)
        cause = Cause(minimal, rule, first=first.line, shows=frozenset(trials.shows))
        cause.ordinary = _is_ordinary(minimal, probe.failed) and "out=" not in rule
        _enter(examiner, cause, probe.failed)
    else:
        cause = _without_rule(examiner, minimal, probe)
        cause.first = cause.first or first.line
    examiner.state.until = min(examiner.state.until, monotonic() + examiner.state.grace)
    return cause


def _needs_values(trials: Trials, probe: Probe) -> bool:
    """Unless it needs a layout, whose few mixed-up elements may just have been equal."""
    recipe = probe.failed[0].recipe or {}
    return not any(axis.partition(".")[0] in probe.failed[0].product.operands for axis in recipe)


def _is_one_more_point(examiner: Examiner, rule: tuple[str, ...]) -> bool:
    """One rule that fixes M, N and K may be a special kernel. Several are a list of problems."""

    def is_point(conditions: tuple[str, ...] | None) -> bool:
        spans = (span for span in map(span_of, conditions or ()) if span)
        return {span.name for span in spans if span.most <= max(span.least, 1)} >= set("MNK")

    return is_point(rule) and any(is_point(x.rule) or x.guess is not None for x in examiner.causes)


def _list_for(examiner: Examiner, fault: Fault) -> Cause | None:
    """The cause that gathers like failures for which there is no rule."""
    needs = Cause(fault).needs
    for cause in (cause for cause in examiner.causes if cause.rule is None):
        alike = cause.is_like(fault) and cause.minimal.flaky == fault.flaky
        if alike and cause.needs == needs:
            return cause
    return None


def _without_rule(examiner: Examiner, fault: Fault, probe: Probe | None = None) -> Cause:
    line = fault.line
    failing = [*([line] if line else []), *(probe.failed if probe else ())]
    if not (cause := _list_for(examiner, fault)):
        _enter(examiner, cause := Cause(fault, attempts=0, ordinary=False), failing)
    cause.shows |= fault.shows
    cause.ordinary |= _is_ordinary(fault, failing)
    if line and not fault.check and not fault.flaky:
        traits = positive_conditions(sorted(profile(line.product).traits)) if line.recipe else []
        guess = (probe and probe.evidence.rule()) or tuple(traits if probe else ())
        # Only what all its failures have met can stay.
        cause.guess = tuple(
            condition
            for condition in (guess if cause.guess is None else cause.guess)
            if profile(line.product).meets([condition])
        )
        cause.failing = _examples(cause.failing, failing, cause.minimal.line)
    if probe:
        cause.attempts, cause.shows = cause.attempts + 1, cause.shows | probe.trials.shows
        near = sorted(probe.passed, key=lambda x: abs(x.product.flops - fault.problem.flops))
        cause.passing = _examples(cause.passing, near, None)
    return cause


def _examples(lines: list[Line], more: list[Line], other_than: Line | None) -> list[Line]:
    shown = other_than.product if other_than else None
    distinct = {x.product: x for x in (*lines, *more) if x.product.flops and x.product != shown}
    return list(distinct.values())[:_EXAMPLES]


def _is_ordinary(minimal: Fault, failing: list[Line]) -> bool:
    if minimal.context in EDGE_CONTEXTS:
        return False
    return not failing or any(is_ordinary(profile(line.product)) for line in failing)
