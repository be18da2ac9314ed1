"""Puts a failure down to its causes: known bugs, causes that were met before, or a new one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import inf
from statistics import median
from time import monotonic
from typing import Any

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.causes import Cause
from xconform.conformance.engine.exact import exact, one_term
from xconform.conformance.engine.examining import Examiner
from xconform.conformance.engine.faults import EDGE_CHECKS, Fault
from xconform.conformance.engine.fences import Fence
from xconform.conformance.engine.learning import Probe, Trials
from xconform.conformance.engine.pacing import cost
from xconform.conformance.engine.reducing import changed, dropped, likeness, nearest, reduced
from xconform.conformance.engine.sizes import PLAIN_SIZE
from xconform.conformance.engine.traits import is_ordinary, profile
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.engine.witnessing import explains
from xconform.kernels import Problem
from xconform.reports.model.conditions import (
    SOME_SIZES,
    SOME_VALUES,
    SOMETIMES,
    VAGUE,
    WITHOUT,
    implies,
    span_of,
    telling,
)
from xconform.reports.model.effects import ERROR, IMPRECISE, SLOW, WRONG, family

Verdict = list[tuple[Cause, Fault]]
"""Each cause with the failure that shows it."""

_MOST_ALIKE = 3  # causes that differ only in their sizes
_MOST_CAUSES = 12
_DRAWS, _MANY_DRAWS = 8, 24
_FEW_ULPS = 2
_ODD = (37, 51, 75)
_MOST_HANGS = 6  # each is waited out
# For learning one cause: nominal seconds, which keep its conditions the same in every run, and
# real ones, which only deaths use up.
_NOMINAL_SECONDS, _REAL_SECONDS, _CHEAP_SECONDS = 8.0, 30.0, 0.05


def causes_of(examiner: Examiner, fault: Fault, reducible: bool | None) -> Verdict:
    """`reducible` says whether its check takes smaller problems; None, that it takes no others."""
    plain = examiner.plainest(fault)
    reducible = True if plain.check is exact else reducible
    if reducible is None or not plain.problem:
        cause = next(iter(_suspects(examiner, plain)), None) or _unexamined(examiner, plain)
        return [(cause, plain)]
    if not hasattr(plain.problem, "recipe"):
        alike = likeness(examiner.case.fit, plain.problem)
        if not (found := alike and _Search(examiner, plain).fault(alike)):
            return [
                (
                    next(iter(_suspects(examiner, plain)), None) or _unexamined(examiner, plain),
                    plain,
                )
            ]
        plain = found
    return _attributed(examiner, plain, fault.check or exact, reducible, ())


def _attributed(
    examiner: Examiner, fault: Fault, check: Any, shrink: bool, cleared: Sequence[Cause]
) -> Verdict:
    if not (suspects := _suspects(examiner, fault)) and (narrow := _narrow(examiner, fault)):
        return [(narrow, _as_imprecise(fault))]
    if not suspects:
        memory = examiner.memory
        memory.until = min(memory.until, monotonic() + memory.grace)
        if fault.effect == IMPRECISE and cost(examiner.case.pace, fault.problem) < _CHEAP_SECONDS:
            # A fault of rare values may have hidden from the first draws of whole numbers.
            tries = (examiner.quietly(fault.problem, exact, x) for x in range(2, _MANY_DRAWS))
            if rare := next(filter(None, tries), None):
                return _attributed(examiner, rare, check, True, cleared)
        search = _Search(examiner, fault)
        proof = search.proof(shrink)
        if proof is not fault and (plain := examiner.plainest(proof)) is not proof:
            return _attributed(examiner, plain, check, True, cleared)
        proof = search.as_rounding(proof) or proof
        fault, cause = search.like, _learned(search, proof)
        if not cause.covers(fault.problem):  # on the way down it met another cause
            return [(cause, cause.proof), *_attributed(examiner, fault, check, shrink, cleared)]
        suspects = [cause]
    cause, avoided = suspects[0], [*cleared, *suspects]
    if (
        fault.flaky
        or examiner.case.pace.compile
        or (cause.bug and examiner.case.kernel.origin == "user")  # mending its calls has shown it
        or not (cause.bug.trigger if cause.bug else telling(cause.conditions))
    ):
        return [(cause, fault)]
    outside = nearest(
        examiner.case.fit, fault.problem, lambda p: not any(c.covers(p) for c in avoided)
    )
    if not outside or cost(examiner.case.pace, outside) > 4 * cost(
        examiner.case.pace, fault.problem
    ):
        return [(cause, fault)]
    other = examiner.quietly(outside, fault.check or check)
    if other is None or (other.effect == IMPRECISE and not cause.bug):
        return [(cause, fault)]
    other = examiner.plainest(other)
    others = _attributed(examiner, other, check, shrink, avoided)
    if any(one.is_like(fault) and one.covers(fault.problem) for one, _ in others):
        return others
    return [(cause, fault), *others]


def _suspects(examiner: Examiner, fault: Fault) -> list[Cause]:
    bugs = [bug for bug in examiner.bugs if explains(examiner, bug, fault)]
    known = [Cause(fault, ordinary=bug.ordinary, bug=bug) for bug in bugs]
    alike = [cause for cause in examiner.causes if cause.is_like(fault)]
    # Inside a cause whose conditions are clear, a known bug's neighbours fail too.
    found = [*(cause for cause in alike if cause.covers(fault.problem)), *known]
    return sorted(found, key=lambda cause: not {*VAGUE, SOME_VALUES}.isdisjoint(cause.conditions))


def _narrow(examiner: Examiner, fault: Fault) -> Cause | None:
    """Sums that were found to be kept in too few bits, if they can be as far off as `fault`."""
    if fault.problem and fault.ulps**2 <= _FEW_ULPS**2 * fault.problem.depth:
        rounding = (c for c in examiner.causes if c.proof.effect == IMPRECISE)
        return next((c for c in rounding if c.proof.ulps < inf and c.covers(fault.problem)), None)
    return None


def _as_imprecise(fault: Fault) -> Fault:
    message = f"{fault.message}\nlikely cause: sums are kept in {fault.problem.out_dtype}"
    return replace(fault, effect=IMPRECISE, message=message, shows=frozenset())


def _unexamined(examiner: Examiner, fault: Fault, *vague: str) -> Cause:
    """A cause with no conditions but its check. A slow problem's traits are its symptom."""
    vague = (SOMETIMES,) if fault.flaky else vague
    ordinary = not fault.problem or is_ordinary(profile(fault.problem))
    cause = Cause(fault, vague, ordinary and fault.context not in EDGE_CHECKS)
    if fault.problem and not (fault.context or vague):  # as one GEMM of a model
        found = profile(fault.problem)
        sizes = (f"{name} = {found.size(name)}" for name in "MNK")
        cause.conditions = (*sizes, *telling(sorted(found.traits)))
    elif fault.problem and fault.problem.operation != "dense" and examiner.case.pace.compile:
        cause.conditions = (*telling(sorted(profile(fault.problem).traits)), *vague)
    examiner.causes.append(cause)
    return cause


def _learned(search: "_Search", proof: Fault) -> Cause:
    examiner, fault, smallest = search.examiner, search.like, proof.problem
    causes, fit = examiner.causes, examiner.case.fit
    if fault.flaky or search.pace.compile or len(causes) >= _MOST_CAUSES:
        return _unexamined(examiner, fault, SOME_SIZES)
    if search.steady and fault.effect != IMPRECISE:
        probe = Probe(fit, smallest, search.fails)
        trials = probe.all(few=fault.fatal)
        if search.wavers([p for key, p in probe.problems.items() if key in trials.passed]):
            return _unexamined(examiner, replace(proof, flaky=True))
        # Where an operand ends within its page follows no rule that a few deaths could show.
        if search.spent and isinstance(fault.check, Fence):
            trials = trials.at_failing_sizes()
        conditions = (*trials.conditions(), *[SOME_SIZES] * search.spent)
    elif search.by_value:  # at a plain size the values are there, so options can be tried
        plain = fit.build({**smallest.recipe, "size": fit.snap(PLAIN_SIZE)})
        trials = (probe := Probe(fit, plain, search.fails)).trials
        for recipe in changed(fit, probe.base):
            probe.run(recipe)
        trials.failed.add(profile(smallest))
        conditions = (*trials.conditions(sizes=False), SOME_VALUES)
    else:  # whether it shows rests on the data, and on how loose a bound is at each size
        plainer = filter(None, map(fit.takes, dropped(smallest.recipe)))
        trials = Trials({profile(smallest)}, set(map(profile, plainer)))
        conditions = tuple(telling(trials.conditions(sizes=False)))
        if fault.effect == IMPRECISE and fault.shows:
            small = fit.takes({**smallest.recipe, "size": fit.snap(PLAIN_SIZE)})
            search.shows |= {"in small products"} if small and search.fault(small) else set()
    cause = Cause(proof, conditions, trials=trials, shows=frozenset(search.shows))
    cause = _joined(cause, [c for c in causes if c.is_like(fault) and c.trials])
    assert cause.trials is not None
    cause.ordinary = fault.context not in EDGE_CHECKS and "out=" not in cause.conditions
    cause.ordinary &= any(map(is_ordinary, cause.trials.failed))
    causes[:] = [c for c in causes if not (c.is_like(fault) and implies(c.when, cause.when))]
    causes.append(cause)
    examiner.memory.origins[cause] = examiner.case.spec
    cause.inside = _inside(examiner, cause.proof)
    return cause


def _inside(examiner: Examiner, proof: Fault) -> Cause | None:
    """Why one of the dense products that make up another operation's problem fails as that does."""
    case = examiner.case
    if proof.problem.operation == Problem.operation or proof.fatal or proof.check is not exact:
        return None
    spec = replace(
        case.spec, requirement=replace(case.requirement, operation=Problem, beyond=False)
    )
    other = Case(spec, case.settings, case.note)
    other.judge, dense = case.judge, Examiner(other, examiner.memory, examiner.wary)
    with suppress(Unsupported):
        for part in filter(None, (likeness(other.fit, part) for part in proof.problem.parts[:3])):
            if (fault := dense.quietly(part, exact)) and fault.effect == proof.effect:
                (cause, _), *_ = causes_of(dense, fault, True)
                return None if cause.bug else cause
    return None


def _joined(new: Cause, alike: Sequence[Cause]) -> Cause:
    """One cause for both, where one set of conditions fits all that was tried for either."""

    def pooled(*causes: Cause) -> Trials:
        tried = [cause.trials for cause in causes if cause.trials]
        failed = set().union(*(trials.failed for trials in tried))
        return Trials(failed, set().union(*(trials.passed for trials in tried)) - failed)

    def traits(cause: Cause) -> list[str]:
        return [one for one in telling(cause.conditions) if not span_of(one) and one != SOME_SIZES]

    if SOME_VALUES in new.conditions:
        return new
    alike = [old for old in alike if SOME_VALUES not in old.conditions]
    for old in alike if new.proof.effect != IMPRECISE else ():
        trials = pooled(old, new)
        odd = set().union(*(pooled(one).unexplained(one.conditions) for one in (old, new)))
        if trials.unexplained(conditions := trials.conditions()) <= odd:
            return Cause(old.proof, conditions, trials=trials, shows=old.shows | new.shows)
    group = [*(old for old in alike if traits(old) == traits(new)), new]
    if len(group) <= _MOST_ALIKE:
        return new
    trials, shows = pooled(*group), frozenset().union(*(cause.shows for cause in group))
    conditions = tuple(x for x in trials.conditions(sizes=False) if not x.startswith(WITHOUT))
    return Cause(group[0].proof, (*conditions, SOME_SIZES), trials=trials, shows=shows)


class _Search:
    """Asks of other problems whether they fail as one did, within a budget."""

    def __init__(self, examiner: Examiner, like: Fault) -> None:
        self.examiner, self.like, self.pace = examiner, like, examiner.case.pace
        self.latest = like
        self.shows = set(like.shows)
        self.seconds, self.spent = 0.0, False
        self.deadline = min(monotonic() + _REAL_SECONDS, examiner.memory.until)
        self.dearest = max(3 * cost(self.pace, like.problem), _CHEAP_SECONDS)
        self.draws, self.steady, self.by_value = 1, True, False
        self.drawn: dict[Any, dict[int, float]] = {}

    def fault(self, problem: Any, draw: int = 0) -> Fault | None:
        self.seconds += cost(self.pace, problem)
        check = self.like.check or exact
        if self.like.fatal:
            hangs = self.like.status == "timeout"
            self.seconds += _NOMINAL_SECONDS / _MOST_HANGS * hangs
            return self.examiner.death(problem, check, suspect=hangs)
        return self.examiner.quietly(problem, check, draw)

    def proof(self, shrink: bool) -> Fault:
        """The failure of the plainest problem. If it rests on the data, each gets several tries."""
        like = self.like
        if like.flaky or self.pace.compile:
            return like
        if like.check is not exact and not like.fatal:
            most = int(_NOMINAL_SECONDS / 40 / cost(self.pace, like.problem))
            self.steady = all(self.fault(like.problem, draw) for draw in range(min(_DRAWS, most)))
            self.draws = 2 if self.steady else max(min(_MANY_DRAWS, most), 2)
        fit = self.examiner.case.fit
        smallest = reduced(fit, like.problem, lambda problem: bool(self.fails(problem)), shrink)
        if self.steady and like.effect == WRONG and self._needs_values(smallest):
            self.draws, self.steady, self.by_value = _MANY_DRAWS, False, True
            smallest = reduced(fit, smallest, lambda problem: bool(self.fails(problem)), False)
        return self.latest if self.latest.problem == smallest else like

    def _failing_draws(self, problem: Any) -> dict[int, float]:
        """By how many units in the last place each of many draws is off, if it fails."""
        if problem not in self.drawn:
            faults = ((draw, self.fault(problem, draw)) for draw in range(_MANY_DRAWS))
            self.drawn[problem] = {draw: fault.ulps for draw, fault in faults if fault}
        return self.drawn[problem]

    def _needs_values(self, smallest: Any) -> bool:
        """Whether few draws of it fail, the same ones each time, and so does a plain size.

        Then its sizes only tell how seldom a value such as -128 is drawn, and are no conditions.
        """
        if cost(self.pace, smallest) > _CHEAP_SECONDS or not smallest.out.size:
            return False
        if any(axis.partition(".")[0] in smallest.operands for axis in smallest.recipe):
            return False  # a fault of layout, which the few elements that it mixes up may hide
        failing = list(self._failing_draws(smallest))
        if not 0 < 2 * len(failing) < _MANY_DRAWS:
            return False
        fit = self.examiner.case.fit
        plain = [fit.takes({**smallest.recipe, "size": fit.snap(x)}) for x in (PLAIN_SIZE, _ODD)]
        repeats = (self.fault(smallest, draw) for draw in (failing * _DRAWS)[:_DRAWS])
        return all(repeats) and all(one and self.fault(one) for one in plain)

    def as_rounding(self, proof: Fault) -> Fault | None:
        """`proof` as a loss of precision, if it is one, which the search is then for."""
        if not self._is_rounding(proof):
            return None
        self.like, self.shows, self.by_value = _as_imprecise(self.like), set(), False
        return _as_imprecise(proof)

    def _is_rounding(self, proof: Fault) -> bool:
        """Whether the smallest problem that fails is off only in its last places, and in sums.

        Then its sizes only tell where sums first outgrow a narrow accumulator.
        """
        if not proof.ulps < inf or proof.flaky or cost(self.pace, proof.problem) > _CHEAP_SECONDS:
            return False
        if not median([proof.ulps, *self._failing_draws(proof.problem).values()]) <= _FEW_ULPS:
            return False
        fit, sides = self.examiner.case.fit, zip(proof.problem.size, PLAIN_SIZE, strict=True)
        m, n, k = map(max, sides)
        wide = fit.takes({**proof.problem.recipe, "size": fit.snap((m, n, k))})
        tries = product(filter(None, (proof.problem, wide)), range(_DRAWS))
        return not any(self.examiner.quietly(one, one_term, draw) for one, draw in tries)

    def fails(self, problem: Any) -> bool | None:
        self.spent |= self.seconds > _NOMINAL_SECONDS or monotonic() > self.deadline
        if self.spent or cost(self.pace, problem) > self.dearest:
            return None
        if not problem.out.size and self.like.problem.out.size and not self._needs_no_output:
            return None
        if any(c.covers(problem) for c in self.examiner.causes if c.is_like(self.like)):
            return None
        lucky = 2 * (problem.out.size < 16 and not self.like.fatal)  # few elements may agree
        tries = (self.fault(problem, draw) for draw in range(self.draws + lucky))
        if not (fault := next(filter(None, tries), None)):
            return False
        if family(fault.effect) != family(self.like.effect) or fault.effect == SLOW:
            return None
        if self.like.context and not fault.fatal and self.examiner.plainest(fault) is not fault:
            return None
        if any(explains(self.examiner, bug, fault) for bug in self.examiner.bugs):
            return None
        if fault.error:  # its frames hold operands, and hold it in turn
            fault.error.with_traceback(None)
        self.latest = fault
        self.shows |= fault.shows
        return True

    @property
    def _needs_no_output(self) -> bool:
        return self.like.fatal or self.like.effect == ERROR

    def wavers(self, passes: Sequence[Any]) -> bool:
        """Whether some of the problems that passed now fail, on the same data."""
        return not self.like.fatal and any(map(self.fault, passes[:_DRAWS]))
