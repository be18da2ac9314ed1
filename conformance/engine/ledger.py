"""Checks the problems of one case, and keeps what became of each."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise
from time import monotonic
from typing import Any

from xconform.conformance.engine.asking import Inquiry, is_asked, is_orderly
from xconform.conformance.engine.causes import Cause
from xconform.conformance.engine.examining import NOT_KERNEL_FAULTS, Died, Examiner
from xconform.conformance.engine.explain.attribution import (
    Attribution,
    beside_known_bug,
    causes_of,
)
from xconform.conformance.engine.explain.diagnosing import library_kernels, with_kernels
from xconform.conformance.engine.explain.repeating import (
    as_intermittent,
    on_plain_problem,
    tried_again,
    waited_for,
    with_earlier_call,
)
from xconform.conformance.engine.explain.simplifying import plainest
from xconform.conformance.engine.explain.witnessing import is_in_witnessed_bug, witnessed
from xconform.conformance.engine.faults import NONFINITE, Fault, OwnCheck, own_check_of
from xconform.conformance.engine.judge.screen import Screened, screen
from xconform.conformance.engine.plan.prices import is_huge, is_screened
from xconform.conformance.engine.plan.sizes import PLAIN_SIZE
from xconform.conformance.engine.run.room import is_shortage
from xconform.conformance.engine.run.staging import LATEST
from xconform.conformance.engine.space.axes import FENCES
from xconform.conformance.engine.space.fitting import fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.traits import profile
from xconform.conformance.engine.verdicts import NoSandbox, NotRun, Unsupported, describe, during
from xconform.conformance.known import KnownBug
from xconform.devices.streams import MissingTool
from xconform.kernels.options import Declined
from xconform.reports.model.conditions import positive_conditions
from xconform.reports.model.effects import CRASH, ERROR, SLOW, WRONG, family

_CHUNK, _SANDBOXED_CHUNK = 250, 50  # problems at a time
# Deaths in one case of a crash that has no rule. Off the CPU, a new process takes seconds to open.
_MOST_DEATHS_ON_CPU, _MOST_DEATHS = 10, 2
# After so many failures inside a rule, dear problems inside it are left out.
_MOST_ALIKE, _DEAR_SECONDS = 10, 0.01
_NEIGHBOURS = 2  # failures of a known bug in one case whose nearest problem outside it is tried
_STUDIED = 3  # intermittent failures whose answer and history are looked into


@dataclass(frozen=True)
class Failed:
    """One failure within a case."""

    fault: Fault
    cause: Cause
    plain: Fault
    """The same failure with the plainest values, memory and history."""
    planned: bool = True
    number: int | None = None
    """Which of the case's problems it was."""
    pinned_as: str = ""
    """Its line as a baseline spells it."""

    @property
    def known(self) -> bool:
        return self.cause.bug is not None


class Ledger:
    def __init__(self, examiner: Examiner) -> None:
        self.examiner, self.subject, self.state = examiner, examiner.subject, examiner.state
        self.lines: list[Line] = []
        """The planned problems that were checked."""
        self.failures: list[Failed] = []
        self.launches = 0
        """Of their first tries."""
        self.spared: list[Line] = []
        """Those left out, since they would only fail as others have, or had no sandbox."""
        self.no_sandbox: NoSandbox | None = None
        """Why a problem that may be fatal was left out."""
        self.refused: dict[Line, Declined | MissingTool] = {}
        """Those that could not be judged, though the plan had them, and why."""
        self.unexplained: list[Fault] = []
        """While the library is being asked, the wrong answers that it has given."""
        self.library_kernels: set[str] = set()
        """The names of the library's kernels that ran."""
        self._replayed: dict[Line, tuple[Failed | None, int]] = {}
        self._met: Counter[Cause | KnownBug] = Counter()
        """How many planned problems each has spoiled."""
        self._bugs_with_a_pass: set[KnownBug] = set()
        """Those inside whose trigger a problem has passed."""

    def ask_ahead(self) -> None:
        """Find out what the kernel's library declines, once in a process."""
        listed = self.subject.fit
        kernel, key = listed.kernel, (listed.operation.operation, listed.dtype)
        if key in kernel.declines or not is_asked(listed):
            return
        inquiry = Inquiry(self.examiner, fit(kernel, listed.dtype, listed.operation))
        self.unexplained = inquiry.wrong
        inquiry.ask_ahead()
        self.subject.refit()
        # The plan will meet a steady fault again, but not one that needs a first call.
        for fault in inquiry.wrong[:_STUDIED]:
            if fault.line and not self.examiner.quietly(fault.line):
                self.record(replace(fault, flaky=True), planned=False)
        self.unexplained = []

    def declined(self, fault: Fault) -> Declined | None:
        """What the library has declined, if that is all that `fault` is."""
        if not (is_orderly(fault) and is_asked(self.subject.fit)):
            return None
        line, raised_on = fault.line, fault.staged and fault.staged.problem
        if raised_on and not (line and line.product == raised_on):  # as in a history's other call
            line = Line(raised_on)
        is_own = line and (type(line.product), line.product.dtype) == self._operation_and_dtype
        return self._inquiry.about(line, fault) if line and is_own else None

    @property
    def _operation_and_dtype(self) -> tuple[type, object]:
        return self.subject.fit.operation, self.subject.dtype

    @cached_property
    def _inquiry(self) -> Inquiry:
        own = self.subject.fit
        return Inquiry(self.examiner, fit(own.kernel, own.dtype, own.operation))

    def check_all(
        self, lines: Iterable[Line], trace: bool = False, size: int = _CHUNK
    ) -> list[Line]:
        """Returns those that met a kernel of the library for the first time."""
        leads, rest = [], iter(lines)
        size = min(size, _SANDBOXED_CHUNK) if self.examiner.always_sandbox else size
        while chunk := list(islice(rest, size)):
            if self.examiner.always_sandbox:
                usual = [x for x in chunk if x.memory not in FENCES and not self._is_spared(x)]
                if usual := [x for x in usual if not self.examiner.is_suspect(x)]:
                    self.examiner.survives(usual)
            screened = self._screened(chunk, trace)
            before = {later.line: one for one, later in pairwise(screened.values())}
            for line in chunk:
                found = screened.get(line)
                if found and not found.kernels <= self.library_kernels:
                    leads.append(line)
                    self.library_kernels |= found.kernels
                if found and not (found.wrong or found.raised):
                    self.lines.append(line)
                else:
                    is_own = found and self._is_own_failure(found, before.get(line))
                    self.attempt(line, flagged=found if is_own else None)
        return leads

    def _screened(self, chunk: list[Line], trace: bool) -> dict[Line, Screened]:
        examiner, launches = self.examiner, self.subject.launches
        lines = [x for x in chunk if is_screened(x) and not is_huge(x) and x not in self._replayed]
        lines = [x for x in lines if not (self._is_spared(x) or examiner.may_die(x))]
        if not lines or monotonic() > self.state.until:
            return {}
        found = screen(self.subject, lines, examiner.announce, trace)
        examiner.running = None
        self.launches += self.subject.launches - launches
        if trace and not any(one.kernels for one in found):
            routes = (self.subject.kernel.route(one.line.product) for one in found)  # type: ignore[arg-type]
            named = ({route.name} if route else set() for route in routes)
            found = [one._replace(kernels=x) for one, x in zip(found, named, strict=True)]
        return {one.line: one for one in found}

    def attempt(
        self, line: Line, check: OwnCheck | None = None, flagged: Screened | None = None
    ) -> bool:
        """Check one planned problem, and say whether it passed. A failure is recorded.

        One that the screen has `flagged` has failed, even if it passes now.
        """
        if monotonic() > self.state.until:
            return False
        if self._is_spared(line):
            self.spared.append(line)
            return False
        self.lines.append(line)
        if not check and line in self._replayed:
            failed, launches = self._replayed.pop(line)
            self.launches += launches
            if failed:
                failed = next(one for one in self.failures if one.fault is failed.fault)
                self.failures = [one for one in self.failures if one is not failed]
                self._enter(replace(failed, planned=True, number=len(self.lines) - 1))
            return not failed
        launches = self.subject.launches
        try:
            fault = self.examiner.examine(line, check)
        except NoSandbox as reason:
            self.no_sandbox = reason
            self.spared.append(self.lines.pop())
            return False
        except MissingTool as reason:
            self.refused[self.lines.pop()] = reason
            return False
        if fault and (declined := self.declined(fault)):
            self.refused[self.lines.pop()] = declined
            return False
        self.launches += 0 if flagged else self.subject.launches - launches
        if fault:
            self.record(self._tried_again(fault), number=len(self.lines) - 1)
        elif flagged:
            self._record_unrepeated(flagged)
        return not (fault or flagged)

    def _record_unrepeated(self, found: Screened) -> None:
        """A failure in the screen that a second launch, inside guard bands, did not have."""
        line, number = found.line, len(self.lines) - 1
        told = "its result was wrong once, among other calls on the same buffers"
        fault = Fault(told, WRONG, line=line, flaky=True)
        if found.error:
            shows = frozenset([type(found.error).__name__])
            fault = replace(fault, message=describe(found.error), effect=ERROR, shows=shows)
            fault = replace(fault, error=found.error)
        elif bug := self._bug_of_surroundings(line):
            cause = Cause(fault, ordinary=bug.ordinary, bug=bug)
            return self._enter(Failed(fault, cause, fault, number=number))
        return self.record(fault, number=number)

    def _is_own_failure(self, found: Screened, before: Screened | None) -> bool:
        """A launch may leave its error for the next call, and memory may run short by chance."""
        if not found.error:
            return found.wrong
        if is_shortage(found.error) or isinstance(found.error, NOT_KERNEL_FAULTS):
            return False
        bugs = (bug for bug in self.examiner.kernel_bugs if bug.effect in (ERROR, CRASH))
        products = [one.line.product for one in (before, found) if one]
        listed = any(bug.covers(product) for bug in bugs for product in products)
        refused = self.subject.fit.is_beyond
        return not (listed or refused or (before and before.raised))

    def replay(self, line: Line, pinned_as: str = "", intermittent: bool = False) -> bool | None:
        """Check a problem that is not of the plan. If the plan has it too, it is not run again.

        Says whether it passed, or None if it could not be run.
        """
        launches = self.subject.launches
        try:
            fault = self.examiner.examine(line)
        except (NoSandbox, MissingTool):
            return None
        if fault and self.declined(fault):
            return None
        launches, count = self.subject.launches - launches, len(self.failures)
        if intermittent and not fault and (late := waited_for(self.examiner, line)):
            self.record(as_intermittent(late), planned=False, pinned_as=pinned_as)
        elif fault:
            self.record(self._tried_again(fault), planned=False, pinned_as=pinned_as)
        if not intermittent:
            self._replayed[line] = (self.failures[count] if fault else None), launches
        return not fault

    def _tried_again(self, fault: Fault) -> Fault:
        examiner = self.examiner
        expected = any(cause.covers(fault.line) for cause in examiner.causes)
        if fault.fatal and (expected or any(x.covers(fault.problem) for x in examiner.fatal_bugs)):
            return fault
        fault = tried_again(examiner, fault, self._needs_many_retries(fault))
        # Two answers that differ may be a steady fault's, once with the intermittent one on top.
        if self._has_intermittent and fault.answer and not (fault.flaky or fault.repeats):
            return tried_again(examiner, fault, thoroughly=True)
        return fault

    @property
    def _has_intermittent(self) -> bool:
        return any(cause.minimal.flaky for cause in self.examiner.causes)

    def _needs_many_retries(self, fault: Fault) -> bool:
        """Unless it is likely one more failure of a steady fault that is known."""
        examiner, causes, line = self.examiner, self.examiner.causes, fault.line
        assert line is not None
        calls = [line]  # of a history, it may be another problem that failed
        if fault.staged and not fault.check:
            calls.append(replace(line, product=fault.staged.problem))
        if any(cause.covers(call) for cause in causes for call in calls):
            return False
        if any(is_in_witnessed_bug(examiner, call.product) for call in calls):
            return False
        if not self._has_intermittent and any(x.rule is None and x.is_like(fault) for x in causes):
            return False  # like failures have been steady, though they have no rule
        if line.traits and causes:  # a rule may cover it once its values and history are plainer
            plain = plainest(examiner, fault).line
            return not any(cause.covers(plain) for cause in causes)
        return True

    def record(
        self, fault: Fault, planned: bool = True, number: int | None = None, pinned_as: str = ""
    ) -> None:
        """Explain a failure and enter it, with any other that was met on the way."""
        had_intermittent = self._has_intermittent
        first, *others = self._explained(fault)
        is_new = first.plain.flaky and not (
            had_intermittent or first.cause.bug or fault.check or fault.fatal
        )
        if is_new and fault.line and (plain := on_plain_problem(self.examiner)):
            others.append(Attribution(first.cause, plain))
        if first.cause.bug and self._met[first.cause.bug] < _NEIGHBOURS:
            beside = beside_known_bug(self.examiner, first)
            if beside and not self.declined(beside):
                others += self._explained(beside)
            wider = (x for x in others if x.cause.is_like(first.plain) and not x.cause.bug)
            if cause := next((x.cause for x in wider if x.cause.covers(first.plain.line)), None):
                first, others = first._replace(cause=cause), []
        if (bug := first.cause.bug) and not (self._met[bug] or fault.check):
            kernels = library_kernels(self.examiner, first.plain.line_of_variant, not fault.fatal)
            first.cause.minimal = with_kernels(first.cause.minimal, kernels)
        if fault.flaky and first.plain.flaky:
            fault = first.plain
        # Operands hold device memory, and only a minimal failure needs them.
        error = None if self.failures else fault.error  # for --pdb
        light = replace(fault, staged=None, error=error)
        self._enter(Failed(light, first.cause, _light(first.plain), planned, number, pinned_as))
        for cause, plain in others:
            self._enter(Failed(_light(plain), cause, _light(plain), planned=False))
        for cause, _ in (first, *others):
            if cause.always_fails:
                self._absorb_into(cause)

    def _absorb_into(self, ruled: Cause) -> None:
        """Failures for which no rule was found may all lie inside one that is confirmed later."""
        causes = self.examiner.causes
        for listed in [x for x in causes if x.rule is None and ruled.is_like(x.minimal)]:
            own = [failed.plain.line for failed in self.failures if failed.cause is listed]
            lines = [listed.minimal.line, *listed.failing, *own]
            if not (listed.minimal.flaky or listed.minimal.check) and all(map(ruled.covers, lines)):
                causes.remove(listed)
                del self.state.origins[listed]
                self._met[ruled] += self._met.pop(listed, 0)
                self.failures = [
                    replace(x, cause=ruled) if x.cause is listed else x for x in self.failures
                ]

    def _explained(self, fault: Fault) -> list[Attribution]:
        examiner, line = self.examiner, fault.line
        if fault.effect == SLOW and line:
            traits = positive_conditions(sorted(profile(line.product).traits))
            fault = replace(fault, shows=frozenset([", ".join(traits)]))
        if not (fault.flaky and line) or fault.check or fault.fatal:
            return causes_of(examiner, fault)
        intermittent = next((x for x in examiner.causes if x.minimal.flaky), None)
        if intermittent and intermittent.attempts >= _STUDIED:
            return causes_of(examiner, fault)
        if after := with_earlier_call(examiner, line):
            return causes_of(examiner, after)
        if fault.answer and (again := waited_for(examiner, line)):
            fault = replace(fault, repeats=again.answer == fault.answer)
        found = causes_of(examiner, fault)
        found[0].cause.attempts += bool(fault.answer)
        return found

    def _enter(self, failed: Failed) -> None:
        self.failures.append(failed)
        if failed.planned:
            self._met[failed.cause.bug or failed.cause] += 1
        if failed.cause.bug and failed.fault.fatal:
            self.state.crashed.add((self.subject.kernel, self.subject.dtype, failed.cause.bug))

    def _is_spared(self, line: Line) -> bool:
        """Neither a death nor a dear failure is repeated once its conditions are clear."""
        subject = self.subject
        if self.state.crashed and self.lines:
            crashed = (x for x in self.examiner.fatal_bugs if x.covers(line.product))
            if any((subject.kernel, subject.dtype, x) in self.state.crashed for x in crashed):
                return True
        for cause, count in self._met.items():
            if isinstance(cause, KnownBug):
                if count >= _NEIGHBOURS and self._is_dear(line) and self._spoils_all(cause, line):
                    return True
            elif cause.minimal.flaky:
                continue
            elif cause.minimal.fatal:
                most = _MOST_DEATHS_ON_CPU if subject.device.facts.kind == "cpu" else _MOST_DEATHS
                if count >= (most if cause.rule is None else 1) and cause.may_cover(line):
                    return True
            elif count >= _MOST_ALIKE and cause.always_fails and cause.covers(line):
                return self._is_dear(line)
        return False

    def _is_dear(self, line: Line) -> bool:
        return self.subject.nominal_prices.of(line, screened=False) > _DEAR_SECONDS

    def _spoils_all(self, bug: KnownBug, line: Line) -> bool:
        """Whether it covers `line`, and has spoiled every problem so far that it covers."""
        if bug in self._bugs_with_a_pass or not bug.trigger or not bug.covers(line.product):
            return False
        failed = {one.number for one in self.failures}
        lines = (x for number, x in enumerate(self.lines) if number not in failed)
        if any(bug.covers(x.product) and x.product.flops for x in lines):
            self._bugs_with_a_pass.add(bug)
        return bug not in self._bugs_with_a_pass

    def _bug_of_surroundings(self, line: Line) -> KnownBug | None:
        """What lies beside an operand, such as an earlier NaN, may decide whether a bug strikes."""
        for bug in self.examiner.kernel_bugs:
            fits = family(bug.effect) == WRONG and bug.context in ("", "*", NONFINITE, line.context)
            if fits and bug.covers(line.product) and witnessed(self.examiner, bug):
                return bug
        return None

    @contextmanager
    def about(self, product: Any, step: str) -> Iterator[None]:
        """A step of a requirement's own check that concerns one product.

        If that product is wrong by itself too, that ends only the step.
        """
        try:
            with during(step):
                yield
        except NOT_KERNEL_FAULTS:
            raise
        except Exception as error:
            running, latest = self.examiner.running, LATEST.get()
            fault = self.examiner.fault(error, Line(product), _step)
            self._raise_if_declined(fault)
            plain = plainest(self.examiner, fault)
            if plain is not fault:
                self.record(plain)
            self.examiner.running = running
            LATEST.set(latest)
            if plain is fault:
                raise

    def classify_exception(self, error: Exception) -> Failed:
        """A failure outside any problem. Raises `DeviceLost` if the device answers no more."""
        latest, fault = LATEST.get(), self.examiner.fault(error, None, None)
        self._raise_if_declined(replace(fault, staged=latest))
        plain = fault
        # A kernel that is wrong by itself spoils whatever is built on it.
        with suppress(Unsupported):
            suspects = [latest.problem] if latest and not isinstance(error, Died) else []
            if self.subject.spec.kernel or fault.effect == ERROR or fault.untimed:
                suspects += [] if fault.fatal else [self.subject.fit.plain(*PLAIN_SIZE)]
            own = (Line(one) for one in suspects if one.dtype is self.subject.dtype)
            plain = next(filter(None, map(self.examiner.quietly, own)), fault)
        cause, plain = causes_of(self.examiner, plain)[0]
        return Failed(fault, cause, _light(plain))

    def _raise_if_declined(self, fault: Fault) -> None:
        if fault.staged and (declined := self.declined(fault)):
            self.refused[Line(fault.staged.problem)] = declined
            raise Unsupported(str(declined))

    def record_crash(self, death: Fault) -> bool:
        """Record what ended the process in which this case first ran, if it does so again."""
        if not death.line:
            return False
        if death.status == "timeout":
            self.examiner.hangs.add(death.line)
        with suppress(NoSandbox, NotRun):
            if again := self.examiner.death(death.line):
                count = len(self.failures)
                self.record(death if death.status == again.status else again, planned=False)
                self._replayed[death.line] = self.failures[count], 0
                return True
        return False

    def absent_bugs(self) -> list[KnownBug]:
        """Those that this case would have met, and whose witnesses show nothing."""
        requirement, kernel = self.subject.spec.requirement, self.subject.spec.kernel
        context = own_check_of(requirement)[1]

        def would_meet(bug: KnownBug) -> bool:
            if bug.context == context and not bug.trigger:
                return True
            lines = (x for x in self.lines if bug.context in ("", "*", context, x.context))
            return any(bug.covers(line.product) for line in lines)

        return [
            bug
            for bug in self.examiner.bugs
            if (bug.effect == SLOW) == (requirement.chapter == "performance")
            and (not kernel or bug.kernel(kernel))
            and requirement.operation.operation in bug.operations
            and not self.state.witnessed.get((self.subject.device, bug))
            and would_meet(bug)
            and not witnessed(self.examiner, bug)
        ]


def _light(fault: Fault) -> Fault:
    return replace(fault, staged=None, error=None)


def _step(product: Any, rng: Any) -> None:
    """Stands for a step of a longer check, which cannot be run by itself."""
