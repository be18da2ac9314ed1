"""Runs a case's test function, and says what came of it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from textwrap import indent

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.causes import Cause, WorkerState
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.ledger import Failed
from xconform.conformance.engine.run.room import is_shortage
from xconform.conformance.engine.run.staging import STAGING
from xconform.conformance.engine.run.transfer import assert_round_trip
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.subject import Spec
from xconform.conformance.engine.verdicts import (
    DeviceLost,
    Inconclusive,
    NotRun,
    Unsupported,
    describe,
)
from xconform.conformance.known import KnownBug
from xconform.kernels.kernel import KernelUnusable
from xconform.reports.model.effects import CRASH, ERROR, WRONG


@dataclass(frozen=True)
class Deaths:
    """What became of earlier processes."""

    many: bool = False
    """The kernel has ended several, so its problems are tried in a sandbox first."""
    own: Fault | None = None
    """How this very case ended one."""
    failed: bool = False
    """Whether a problem had failed before that."""
    again: bool = True
    """Whether the case is to run again, or only its death to be examined."""
    overdue: str = ""
    """If the case ran out of its time while it was still getting on, the message for that."""


@dataclass
class Outcome:
    case: Case
    status: str = "pass"
    message: str = ""
    fatal: KernelUnusable | DeviceLost | None = None
    """What keeps later cases of this kernel, or this process, from running."""
    failed: Failed | None = None
    """The failure that the message tells of."""
    absent: list[KnownBug] = field(default_factory=list)
    """The known bugs that it would have met, and that this machine does not have."""
    seconds: float = 0.0

    @property
    def new(self) -> list[Failed]:
        return [failed for failed in self.case.failures if not failed.known]

    @property
    def declined(self) -> dict[str, dict[str, str]]:
        """By operation/dtype, if the library was asked: its error for each option."""
        spec = self.case.spec
        operation = spec.requirement.operation.operation
        if not (spec.kernel and spec.dtype) or (operation, spec.dtype) not in spec.kernel.declines:
            return {}
        found = spec.kernel.declines[operation, spec.dtype]
        return {f"{operation}/{spec.dtype}": {one.name: one.words for one in found}}


def run_case(
    spec: Spec,
    settings: Settings,
    watch: Callable[[Case], None] = lambda case: None,
    state: WorkerState | None = None,
    deaths: Deaths = Deaths(),
) -> Outcome:
    """`watch` is given the case before it begins."""
    began = time.perf_counter()
    watch(case := Case(spec, settings, state, deaths.many or bool(deaths.own)))
    outcome, ledger = Outcome(case), case.ledger
    repeated = deaths.own is not None and ledger.record_crash(deaths.own)
    if deaths.again and (failed := _run_test(outcome)):
        is_steady = failed.known or outcome.fatal or _fails_again(case)
        ledger.failures.insert(0, failed if is_steady else _intermittent(failed))
    if deaths.overdue and not repeated:
        outcome.status, outcome.message = "not-run", deaths.overdue
    elif deaths.own and not any(one.fault.fatal for one in ledger.failures):
        # Nothing has died a second time, so what was running then is not to blame.
        death = replace(deaths.own, flaky=deaths.again and outcome.status == "pass")
        if not death.flaky:
            death = replace(death, context=f"in {spec.requirement.id}", line=None)
        try:
            ledger.record(death)
        except NotRun:
            ledger.failures.append(_unexplained(death))
    if deaths.failed and all(one.fault.fatal for one in ledger.failures):
        context = f"in {spec.requirement.id}"
        ledger.record(Fault("a problem had failed before that", WRONG, context=context))
    reasons = dict.fromkeys(str(reason).rstrip(".") for reason in ledger.refused.values())
    case.notes += (f"Some problems were not checked: {reason}." for reason in reasons)
    with suppress(NotRun):
        outcome.absent = [] if outcome.fatal else ledger.absent_bugs()
    if not state:
        ledger.state.close()
    if outcome.status == "not-run" and not outcome.new:
        ledger.failures.clear()  # a listed bug that it met first must not excuse the rest
    if ledger.failures:
        outcome.failed = min(ledger.failures, key=_gravity)
        fault = outcome.failed.fault
        outcome.status = "flaky" if fault.flaky and not fault.fatal else fault.status
        outcome.message = _message(outcome, outcome.failed)
    outcome.seconds = time.perf_counter() - began
    return outcome


def _gravity(failed: Failed) -> tuple[bool, ...]:
    """The gravest is the least."""
    return failed.known, not failed.fault.fatal, failed.fault.flaky


def _run_test(outcome: Outcome) -> Failed | None:
    """Returns the failure that ended the test function, if one did."""
    case, ledger = outcome.case, outcome.case.ledger
    token = STAGING.set(ledger.examiner.staging if case.requirement.stages_itself else None)
    try:
        try:
            if case.spec.kernel:
                ledger.ask_ahead()
                _ = case.fit  # a dtype that the kernel does not take ends here
            case.replay()
            case.requirement.test(case)
            case.finish()
            if ledger.no_sandbox and not ledger.lines:
                raise ledger.no_sandbox
            if ledger.refused and not ledger.lines:
                raise Unsupported(str(next(iter(ledger.refused.values()))))
            if case.requirement.must_include:
                is_one, name = case.requirement.must_include
                if not any(map(is_one, case.problems)):
                    raise Unsupported(f"the kernel takes no {name}, or is too slow for one")
        except (Unsupported, Inconclusive) as reason:
            outcome.status = "unsupported" if isinstance(reason, Unsupported) else "inconclusive"
            outcome.message = str(reason)
        except (DeviceLost, NotRun):
            raise
        except KernelUnusable as error:
            outcome.fatal = error
            return _unexplained(
                Fault(str(error), ERROR, context="the kernel cannot run", error=error)
            )
        except Exception as error:
            return ledger.classify_exception(error)
    except Unsupported as declined:
        outcome.status, outcome.message = "unsupported", str(declined)
    except NotRun as reason:
        outcome.status, outcome.message = "not-run", str(reason)
    except DeviceLost as lost:
        outcome.fatal, told = lost, f"{lost}\nafter this the device answered no more"
        shows, context = frozenset(["lost device"]), f"in {case.requirement.id}"
        return _unexplained(Fault(told, CRASH, shows, context, lost.line, lost=True))
    finally:
        STAGING.reset(token)
    return None


def _fails_again(first: Case) -> bool:
    """Whether a second run of the whole test does anything but pass."""
    case = Case(first.spec, first.settings, None, first.ledger.examiner.always_sandbox)
    case.subject.note = first.subject.note
    try:
        failed = _run_test(outcome := Outcome(case))
    finally:
        case.ledger.state.close()
    return bool(failed or case.failures) or outcome.status != "pass"


def _unexplained(fault: Fault) -> Failed:
    """Where nothing more can be run."""
    return Failed(fault, Cause(fault), fault)


def _intermittent(failed: Failed) -> Failed:
    if failed.cause.rule is None:
        failed.cause.minimal = replace(failed.cause.minimal, flaky=True)
    return replace(failed, fault=replace(failed.fault, flaky=True))


def _message(outcome: Outcome, first: Failed) -> str:
    spec, fault, minimal = outcome.case.spec, first.fault, first.cause.minimal
    if fault.line and minimal.line and not (fault.flaky or minimal.flaky or first.known):
        alike = (minimal.check is None) == (fault.check is None) and minimal.effect == fault.effect
        fault = minimal if alike or (fault.fatal and minimal.fatal) else fault
    lines = [_transfer_fault(outcome, fault) or fault.message]
    if first.fault.line and first.fault.problem != fault.problem:
        lines.append(f"reduced from {first.fault.line}")
    if fault.flaky:
        lines.append("it passed on another try")
    count = len(outcome.case.ledger.lines)
    if first.number is not None and count > 1:
        planned = [x for x in outcome.new or outcome.case.failures if x.number is not None]
        lines.append(f"{len(planned)} of {count} problems failed")
    title = f"{spec.requirement.id} [{' '.join(spec.parts)}] {fault.line or ''}".strip()
    return title + "\n" + indent("\n".join(lines), "  ")


def _transfer_fault(outcome: Outcome, fault: Fault) -> str | None:
    """No GEMM is blamed for data that does not survive the way there and back."""
    if outcome.fatal or fault.fatal or not fault.problem:
        return None
    try:
        for dtype in {operand.dtype for operand in fault.problem.operands.values()}:
            assert_round_trip(outcome.case.device, dtype, outcome.case.rng)
    except Exception as error:
        if not is_shortage(error):
            return f"uploads or downloads are broken, so no GEMM can be judged: {describe(error)}"
    return None
