"""Runs a case's test function, and says what came of it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from textwrap import indent

from xconform.conformance.engine.case import Case, Spec
from xconform.conformance.engine.causes import Cause, Memory
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.judge import Failed, Judge
from xconform.conformance.engine.room import is_shortage
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.staging import STAGING
from xconform.conformance.engine.transfer import assert_round_trip
from xconform.conformance.engine.verdicts import (
    DeviceLost,
    Inconclusive,
    NotRun,
    Unsupported,
    describe,
)
from xconform.kernels.kernel import KernelUnusable
from xconform.reports.model.conditions import SOMETIMES
from xconform.reports.model.effects import CRASH, ERROR, WRONG


@dataclass(frozen=True)
class History:
    """What became of earlier processes."""

    wary: bool = False
    """The kernel has ended several, so each problem is tried in a sandbox first."""
    death: Fault | None = None
    """How this very case ended one."""
    failed: bool = False
    """Whether a problem had failed before that."""
    again: bool = True
    """Whether the case is to run again, or only its death to be examined."""


class Outcome:
    def __init__(
        self,
        spec: Spec,
        settings: Settings,
        watch: Callable[[Judge], None] = lambda judge: None,
        memory: Memory | None = None,
        history: History = History(),
    ) -> None:
        self.case = case = Case(spec, settings)
        self.judge = judge = Judge(case, memory, history.wary or bool(history.death))
        watch(judge)
        self.status, self.message = "pass", ""
        self.fatal: KernelUnusable | DeviceLost | None = None
        """What keeps later cases of this kernel, or this process, from running."""
        began = time.perf_counter()
        if history.death:
            judge.bury(history.death)
        if history.again and (failed := self._try(judge)):
            if not (failed.known or self.fatal):
                second = Judge(Case(spec, settings, case.note), None, judge.examiner.wary)
                if not (self._try(second) or second.failures) and self.status == "pass":
                    failed = _flaky(failed)
            judge.failures.insert(0, failed)
        if history.death and not any(one.fault.fatal for one in judge.failures):
            death = replace(history.death, context=f"in {spec.requirement.id}", check=None)
            try:
                judge.record(death)
            except NotRun:
                judge.failures.append(_alone(death))
        if history.failed and all(one.fault.fatal for one in judge.failures):
            context = f"in {spec.requirement.id}"
            judge.record(Fault("a problem had failed before that", WRONG, context=context))
        self.absent = []
        with suppress(NotRun):
            self.absent = [] if self.fatal else judge.absent_bugs()
        if not memory:
            judge.examiner.memory.close()
        self.new = [failed for failed in judge.failures if not failed.known]
        ranked = sorted(judge.failures, key=lambda f: (f.known, not f.fault.fatal, f.fault.flaky))
        self.failed = ranked[0] if ranked else None
        """The failure that the message tells of."""
        if self.failed:
            fault = self.failed.fault
            self.status = "flaky" if fault.flaky else fault.status
            self.message = self._message(self.failed)
        self.seconds = time.perf_counter() - began

    def _try(self, judge: Judge) -> Failed | None:
        """Run the test function, and return the failure that ended it, if one did."""
        case, screen = judge.case, STAGING.set(judge.examiner.staging)
        try:
            try:
                if case.spec.kernel:
                    _ = case.fit  # a dtype that the kernel does not take ends here
                case.replay(exact, own=False)
                case.requirement.test(case)
                case.finish()
                if judge.spared and not case.problems:
                    raise judge.spared
                if (subject := case.requirement.subject) and not any(
                    map(subject[0], case.problems)
                ):
                    raise Unsupported(f"the kernel takes no {subject[1]}, or is too slow for one")
            except (Unsupported, Inconclusive) as reason:
                self.status = "unsupported" if isinstance(reason, Unsupported) else "inconclusive"
                self.message = str(reason)
            except (DeviceLost, NotRun):
                raise
            except KernelUnusable as error:
                self.fatal = error
                return _alone(
                    Fault(str(error), ERROR, context="the kernel cannot run", error=error)
                )
            except Exception as error:
                return judge.weigh(error)
        except NotRun as reason:
            self.status, self.message = "not-run", str(reason)
        except DeviceLost as lost:
            self.fatal, told = lost, f"{lost}\nafter this the device answered no more"
            shows, context = frozenset(["lost device"]), f"in {case.requirement.id}"
            return _alone(Fault(told, CRASH, shows, context, lost.problem, lost=True))
        finally:
            STAGING.reset(screen)
        return None

    def _message(self, first: Failed) -> str:
        case, spec, fault = self.case, self.case.spec, first.fault
        cause = next((cause for cause, _ in first.verdict if not cause.bug), None)
        if (
            cause
            and (proof := cause.proof).check is fault.check
            and proof.problem
            and fault.problem
        ):
            fault = fault if fault.flaky or proof.flaky else proof
        elif cause and fault.fatal and cause.proof.fatal:
            fault = cause.proof
        lines = [self._transfer_fault(fault) or fault.message]
        if first.fault.problem not in (None, fault.problem):
            lines.append(f"first seen in {first.fault.problem}")
        if fault.flaky:
            lines.append("it passed on a second try")
        if first.number is not None and len(case.problems) > 1:
            lines.append(
                f"{len(self.new or self.judge.failures)} of {len(case.problems)} problems failed"
            )
        title = f"{spec.requirement.id} [{' '.join(spec.parts)}] {fault.problem or ''}".strip()
        return title + "\n" + indent("\n".join(lines), "  ")

    def _transfer_fault(self, fault: Fault) -> str | None:
        """No GEMM is blamed for data that does not survive the way there and back."""
        if self.fatal or fault.fatal or not (problem := fault.problem):
            return None
        try:
            for dtype in {operand.dtype for operand in problem.operands.values()}:
                assert_round_trip(self.case.device, dtype, self.case.rng)
        except Exception as error:
            if not is_shortage(error):
                return (
                    f"uploads or downloads are broken, so no GEMM can be judged: {describe(error)}"
                )
        return None


def _alone(fault: Fault) -> Failed:
    """Where nothing more can be run."""
    return Failed(fault, [(Cause(fault), fault)])


def _flaky(failed: Failed) -> Failed:
    for cause, _ in failed.verdict:
        cause.conditions = cause.conditions or (SOMETIMES,)
    return replace(failed, fault=replace(failed.fault, flaky=True))
