"""The one way by which a failure is judged, whether of a problem, a sequence or a whole test."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case, Check
from xconform.conformance.engine.causes import Cause, Memory
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.examining import NO_FAILURES, Died, Examiner
from xconform.conformance.engine.faults import Fault, check_of
from xconform.conformance.engine.inquiry import Verdict, causes_of
from xconform.conformance.engine.sizes import PLAIN_SIZE
from xconform.conformance.engine.staging import LATEST
from xconform.conformance.engine.traits import profile
from xconform.conformance.engine.verdicts import NoSandbox, NotRun, Unsupported, during
from xconform.conformance.engine.witnessing import witnessed
from xconform.conformance.known import KnownBug
from xconform.kernels.operation import Recipe
from xconform.reports.model.conditions import VAGUE, telling
from xconform.reports.model.effects import ERROR, SLOW, WRONG, family

_ENOUGH = 3
_VAGUE_DEATHS = {"cpu": 10}  # and 2 elsewhere, where a new process takes seconds to open


@dataclass(frozen=True)
class Failed:
    """One failure within a case."""

    fault: Fault
    verdict: Verdict
    number: int | None = None
    """Which of the case's problems it was."""

    @property
    def known(self) -> bool:
        return all(cause.bug for cause, _ in self.verdict)


class Judge:
    def __init__(self, case: Case, memory: Memory | None = None, wary: bool = False) -> None:
        self.case, case.judge = case, self
        self.examiner = Examiner(case, memory or Memory(), wary)
        self.problems: list[Any] = []
        self.failures: list[Failed] = []
        self.spared: NoSandbox | None = None
        """Why a problem that may be fatal was left out."""
        self._deaths: Counter[Cause | KnownBug] = Counter()

    @property
    def bugs(self) -> list[KnownBug]:
        """The known bugs that some problems may meet on this kernel."""
        return [bug for bug in self.examiner.bugs if bug.trigger and bug.kernel(self.case.kernel)]

    def attempt(self, problem: Any, check: Check, shrink: bool | None = None) -> bool:
        """Check one problem, and say whether it passed. A failure is recorded.

        Unless `shrink` is None, `check` takes plainer problems too, and with it smaller ones.
        """
        if self._is_doomed(problem, check) or monotonic() > self.examiner.memory.until:
            return False
        number = len(self.problems)
        self.problems.append(problem)

        def examine() -> Fault | None:
            return self.examiner.examine(
                problem, check, np.random.default_rng([self.case.seed, number])
            )

        try:
            if not (fault := examine()):
                return True
        except NoSandbox as reason:
            self.spared = reason
            self.problems.pop()
            return False
        settled = any(cause.is_like(fault) and cause.covers(problem) for cause in self._met)
        if not (settled or fault.fatal or examine()):
            fault = replace(fault, flaky=True)
        self.record(fault, shrink, number)
        return False

    @property
    def _met(self) -> set[Cause]:
        sure = (failed for failed in self.failures if not failed.fault.flaky)
        return {cause for failed in sure for cause, _ in failed.verdict if not cause.bug}

    def _is_doomed(self, problem: Any, check: Check) -> bool:
        """Each death costs a process, so a case does not repeat one whose conditions are clear."""
        end = getattr(check, "end", None)  # of a fence
        most = _VAGUE_DEATHS.get(self.case.device.facts.kind, 2)

        def dooms(cause: Cause | KnownBug, count: int) -> bool:
            if isinstance(cause, KnownBug):
                return True
            vague = not set(VAGUE).isdisjoint(cause.conditions)
            alike = getattr(cause.proof.check, "end", end) == end
            return alike and count >= (most if vague else 1)

        return any(x.covers(problem) and dooms(x, count) for x, count in self._deaths.items())

    def record(self, fault: Fault, shrink: bool | None = None, number: int | None = None) -> None:
        self.failures.append(failed := self._judged(fault, shrink, number))
        fatal = (cause for cause, _ in failed.verdict if cause.proof.fatal)
        self._deaths.update(cause.bug or cause for cause in fatal)

    def _judged(self, fault: Fault, shrink: bool | None, number: int | None = None) -> Failed:
        if fault.effect == SLOW and fault.problem:
            traits = telling(sorted(profile(fault.problem).traits))
            fault = replace(fault, shows=frozenset([", ".join(traits)]))
        verdict = causes_of(self.examiner, fault, shrink)
        # Operands hold device memory, and only a proof needs them.
        light = [(cause, replace(one, staged=None, error=None)) for cause, one in verdict]
        first = None if self.failures else fault.error  # for --pdb
        return Failed(replace(fault, staged=None, error=first), light, number)

    def is_clear(self, problem: Any) -> bool:
        """Whether `problem` may be launched here, outside `attempt`. A death will name it."""
        if self.examiner.may_die(problem):
            return False
        self.examiner.running = problem, exact
        self.case.note("")
        self.examiner.running = None
        return True

    def is_suspect(self, problem: Any) -> bool:
        """Whether it would be this case's first to meet the trigger of a wrong answer that this
        machine is known to give in ordinary use, in whatever kernel and dtype."""
        grave = (x for x in self.examiner.bugs if x.ordinary and x.effect == WRONG and x.trigger)
        if not (met := [bug for bug in grave if bug.covers(problem)]):
            return False
        plain = self.case.fit.build({"size": self.case.fit.snap(PLAIN_SIZE)})
        others = [plain, *self.problems, *(one for one, *_ in self.case.drawn)]
        return any(
            not any(map(bug.covers, others)) and witnessed(self.examiner, bug) for bug in met
        )

    def leads(self) -> list[tuple[str, Recipe]]:
        """The smallest problem of each new wrong answer on the device, with the id of its case,
        unless this kernel and dtype are known to have that too."""
        case, own = self.case, self.examiner.causes
        return [
            (spec.id, proof.problem.recipe)
            for cause, spec in self.examiner.memory.origins.items()
            if spec.device is case.device
            and (proof := cause.proof).check is exact
            and family(proof.effect) == WRONG
            and proof.problem.operation == case.fit.operation.operation
            and not any(one.is_like(proof) and one.covers(proof.problem) for one in own)
        ]

    def is_explained(self, problem: Any) -> bool:
        """Whether it meets the conditions of what has already spoiled this case several times."""
        verdicts = (cause for failed in self.failures for cause, _ in failed.verdict)
        met = Counter(cause.bug or cause for cause in verdicts)
        return any(count >= _ENOUGH and one.covers(problem) for one, count in met.items())

    def examine(self, problem: Any, check: Check, rng: Generator) -> Fault | None:
        """What goes wrong in checking `problem`, without recording it."""
        return self.examiner.examine(problem, check, rng)

    @contextmanager
    def about(self, problem: Any, step: str) -> Iterator[None]:
        """A step of a longer check that concerns one problem.

        If that problem is wrong by itself too, that ends only the step.
        """
        try:
            with during(step):
                yield
        except NO_FAILURES:
            raise
        except Exception as error:
            running, latest = self.examiner.running, LATEST.get()
            fault = self.examiner.fault(error, problem)
            plain = self.examiner.plainest(fault)
            if plain is not fault:
                self.record(plain, True)
            self.examiner.running = running
            LATEST.set(latest)
            if plain is fault:
                raise

    def weigh(self, error: Exception) -> Failed:
        """A failure outside any problem. Raises `DeviceLost` if the device answers no more."""
        latest, fault = LATEST.get(), self.examiner.fault(error, None)
        if isinstance(error, Died):
            return self._judged(fault, True)
        # A kernel that is wrong by itself spoils whatever is built on it.
        with suppress(Unsupported):
            suspects = [latest.problem] if latest else []
            if self.case.spec.kernel or fault.effect == ERROR or fault.untimed:
                suspects.append(self.case.fit.plain(*PLAIN_SIZE))
            for suspect in (one for one in suspects if one.dtype is self.case.dtype):
                if plain := self.examiner.quietly(suspect, exact):
                    return replace(self._judged(plain, True), fault=fault)
        return self._judged(fault, None)

    def bury(self, death: Fault) -> None:
        """Record what ended the process in which this case first ran, if it does so again."""
        if death.problem and death.status == "timeout":
            self.examiner.hangs.add(death.problem)
        with suppress(NoSandbox, NotRun):
            if death.problem and self.examiner.death(death.problem, death.check):
                self.record(death, True)

    def absent_bugs(self) -> list[KnownBug]:
        """Those that this case would have met, and whose witnesses show nothing."""
        context = check_of(self.case.requirement)[1]
        slow, kernel = self.case.requirement.chapter == "performance", self.case.spec.kernel
        return [
            bug
            for bug in self.examiner.bugs
            if bug.context in ("", "*", context)
            and (bug.effect == SLOW) == slow
            and (not kernel or bug.kernel(kernel))
            and self.case.requirement.operation.operation in bug.operations
            and (
                any(map(bug.covers, self.problems)) or (bug.context == context and not bug.trigger)
            )
            and not witnessed(self.examiner, bug)
        ]
