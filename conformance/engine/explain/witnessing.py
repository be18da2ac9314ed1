"""Whether a known bug is on this machine, and whether a failure is that very bug."""

import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from threadpoolctl import threadpool_limits

from xconform.conformance.engine.examining import Examiner
from xconform.conformance.engine.faults import NONFINITE, Fault, origin
from xconform.conformance.engine.judge.exact import assert_exact, assert_result
from xconform.conformance.engine.run.room import FULL, device_is_alive, is_shortage
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.subject import Subject
from xconform.conformance.engine.verdicts import DeviceLost, Failure, NoSandbox, NotRun, describe
from xconform.conformance.known import Errors, KnownBug, is_interpreted, run_witness
from xconform.devices import Device
from xconform.devices.device import LibraryCall
from xconform.kernels import Kernel
from xconform.kernels.dtypes import widen
from xconform.reports.model.effects import CRASH, ERROR, IMPRECISE, SLOW, family

_WITNESS_SECONDS = 60
_F32_SUMS = 2.0**-20  # what sums in f32 lose, as a share of their terms' magnitude: 16 roundings
# Each failure is held against every listed bug, and one launch under watch serves them all.
_SUSPECT_CALLS: WeakKeyDictionary[Staged, list[LibraryCall]] = WeakKeyDictionary()


def witnessed(examiner: Examiner, bug: KnownBug) -> bool | Errors:
    """Each witness runs once in a process. One that cannot run shows nothing."""
    device, seen = examiner.subject.device, examiner.state.witnessed
    if (device, bug) not in seen:
        witness = bug.script or bug.witness
        if bug.effect == CRASH:
            with suppress(NoSandbox):
                seen[device, bug] = bool(examiner.run_in_sandbox(_WITNESS_SECONDS, _fatal, witness))
        else:
            # On a busy machine threads stall at their barriers, and that is what would be timed.
            with threadpool_limits(1) if bug.effect == SLOW else nullcontext():
                seen[device, bug] = _witness(device, witness)
    return seen.get((device, bug), False)


def is_in_witnessed_bug(examiner: Examiner, problem: Any) -> bool:
    """Whether it meets the trigger of a bug that has been seen to spoil this kernel's library."""
    subject, seen = examiner.subject, examiner.state.witnessed
    bugs = (x for x in examiner.bugs if x.trigger and seen.get((subject.device, x)))
    return any(x.effect != SLOW and x.kernel(subject.kernel) and x.covers(problem) for x in bugs)


def _witness(device: Device, witness: Any) -> Any:
    try:
        with redirect_stdout(StringIO()):
            return run_witness(witness, getattr(device, "place", device.index))
    except (Exception, SystemExit) as error:  # a script exits if it cannot import its backend
        if is_shortage(error):
            raise NotRun(FULL) from error
    return False


def _fatal(device: Device, kernel: Kernel, witness: Any) -> None:
    _witness(device, witness)
    if not device_is_alive(device):
        raise DeviceLost("the witness of a known bug")


def explains(examiner: Examiner, bug: KnownBug, fault: Fault) -> bool:
    """Whether `fault` is that very bug.

    For a kernel of the device's own, the caller has one rule left to check: that the nearest
    problem without the trigger passes. A user's kernel needs no such neighbour, and its problem
    need not meet the trigger: a call that it makes must.
    """
    kernel = examiner.subject.spec.kernel
    if kernel and kernel.origin == "user":
        if fault.fatal or bug.effect == CRASH:
            return False
        if bug.kernel is not is_interpreted:  # an interpreter runs all of a kernel, and is no call
            return _is_inherited(examiner, bug, fault)
    # An imprecise answer keeps a kernel from being timed. Whole numbers tell it from a wrong one.
    untimed = bug.effect == IMPRECISE and fault.untimed and bool(fault.problem)
    return (
        (not kernel or bug.kernel(kernel))
        and (untimed or _same_symptoms(bug, fault))
        and bug.covers(fault.problem)
        and _is_here(examiner, bug, fault)
        and _same_answer(bug, fault)
        and not (untimed and examiner.quietly(Line(fault.problem)))
    )


def _same_symptoms(bug: KnownBug, fault: Fault) -> bool:
    # What does not fail again cannot be made plainer, so it may not need its values or history.
    may_be_plain = fault.flaky and not fault.check and bug.trigger is not None
    return (
        family(bug.effect) == family(fault.effect)
        and (bug.context in (fault.context, "*") or (may_be_plain and not bug.context))
        and (bug.shows is None or fault.shows <= set(bug.shows))
    )


def _is_here(examiner: Examiner, bug: KnownBug, fault: Fault) -> bool:
    """Its witness shows it. An error must also have the type of the witness's, and be raised where
    that is: inside the backend itself."""
    shown = witnessed(examiner, bug)
    if not shown or bug.effect != ERROR:
        return bool(shown)
    assert fault.error is not None
    _, file = source = origin(fault.error)
    folders = getattr(sys.modules.get(bug.package), "__path__", ())
    inside = not file or any(map(Path(file).is_relative_to, folders))
    return inside and isinstance(shown, list) and source in map(origin, shown)


def _same_answer(bug: KnownBug, fault: Fault) -> bool:
    if not (bug.gives and fault.staged):
        return True
    if fault.problem.operation not in bug.operations:
        # Ones stand in for the values of a part, which they cannot do for NaN and Inf.
        parts = bug.spoiled(fault.problem)
        return fault.context == NONFINITE or any(_would_harm(bug, part) for part in parts)
    try:
        got = widen(fault.staged.result())
    except AssertionError:
        return False
    foretold = bug.answers(fault.problem, fault.staged.values)
    return any(((got == one) | np.isnan(one)).all() for one in foretold)


def _would_harm(bug: KnownBug, part: Any) -> bool:
    ones = {name: np.ones(layout.shape, np.float32) for name, layout in part.layouts.items()}
    return any((one != part.reference(ones)).any() for one in bug.answers(part, ones))


def _is_inherited(examiner: Examiner, bug: KnownBug, fault: Fault) -> bool:
    """Whether a user's kernel fails only because it calls into a bug of the device's library.

    The failed launch is repeated on the same data, twice. Under watch, it must fail again, and
    call the library inside the trigger. With just those calls given their right answers, it must
    pass, so that a second fault on the same problem is not excused with the first.
    """
    subject, staged = examiner.subject, fault.staged
    if not (staged and staged.problem == fault.problem and _same_symptoms(bug, fault)):
        return False
    if not _meets_in_calls(bug) or not bug.kernel(library := subject.device.kernels()[0]):
        return False

    def is_spoiled(problem: Any) -> bool:
        # Outside its limits a library may raise, and that is the caller's fault.
        return bug.covers(problem) and not (bug.effect == ERROR and library.refuses(problem))

    calls = [call for call in _suspect_calls(examiner, fault) if is_spoiled(call.problem)]
    return (
        bool(calls)
        and _is_here(examiner, bug, fault)
        and all(_is_foretold(bug, call) for call in calls)
        and _relaunch(subject, fault, is_spoiled, mend=True)[0]
    )


def _meets_in_calls(bug: KnownBug) -> bool:
    """Whether a call can be seen to meet it, and a right answer in its place mends it."""
    return bug.trigger is not None and bug.effect not in (CRASH, SLOW)


def _suspect_calls(examiner: Examiner, fault: Fault) -> list[LibraryCall]:
    """The calls inside any bug's trigger that the failed launch makes, if it fails again."""
    assert fault.staged is not None
    if fault.staged not in _SUSPECT_CALLS:
        bugs = list(filter(_meets_in_calls, examiner.bugs))

        def is_suspect(problem: Any) -> bool:
            return any(bug.covers(problem) for bug in bugs)

        passed, calls = _relaunch(examiner.subject, fault, is_suspect, mend=False)
        _SUSPECT_CALLS[fault.staged] = [] if passed else calls
    return _SUSPECT_CALLS[fault.staged]


def _relaunch(
    subject: Subject, fault: Fault, chosen: Callable[[Any], bool], mend: bool
) -> tuple[bool, list[LibraryCall]]:
    """Whether the failed launch now passes, and the chosen calls that it makes."""
    assert fault.staged is not None
    again = fault.staged.with_values(fault.staged.held)
    with subject.device.intercept(fault.problem, chosen, mend) as calls:
        try:
            again.launch(subject.kernel)
            subject.device.synchronize()
        except Exception as error:  # the kernel's: `intercept` raises any of its own on leaving
            if is_shortage(error):
                raise NotRun(FULL) from error
            if not device_is_alive(subject.device):
                raise DeviceLost(describe(error), fault.line) from error
            return False, calls
    return _is_right(subject, again, fault.error), calls


def _is_right(subject: Subject, staged: Staged, failure: BaseException | None) -> bool:
    """By the measure of the first failure, or if that was of no wrong number, exactly."""
    try:
        if isinstance(failure, Failure) and failure.expected is not None:
            assert_exact(subject.fit.arithmetic, staged.result(), failure.expected, failure.allowed)
        else:
            assert_result(subject.fit.arithmetic, staged, staged.result())
    except Failure:
        return False
    return True


def _is_foretold(bug: KnownBug, call: LibraryCall) -> bool:
    """Whether a call gave the right answer or the bug's wrong one, where that is known.

    A kernel may pass on numbers that are not whole, so both are met within rounding.
    """
    problem, got = call.problem, call.result
    if not bug.gives or got is None or problem.operation not in bug.operations:
        return True
    with np.errstate(invalid="ignore"):
        for one in (problem.reference(call.values), *bug.answers(problem, call.values)):
            allowed = np.zeros(())
            if not problem.out_dtype.is_integer:
                summing = _F32_SUMS * np.nan_to_num(problem.magnitude(call.values), posinf=0)
                allowed = 2.0**-problem.out_dtype.bits * np.nan_to_num(abs(one), posinf=0) + summing
            if ((got == one) | (abs(got - one) <= allowed) | np.isnan(one)).all():
                return True
    return False
