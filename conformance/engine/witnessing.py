"""Whether a known bug is on this machine, and whether a failure is that very bug."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.examining import Examiner
from xconform.conformance.engine.faults import NONFINITE, Fault, origin
from xconform.conformance.engine.room import FULL, answers, is_shortage
from xconform.conformance.engine.staging import Staged
from xconform.conformance.engine.verdicts import DeviceLost, NoSandbox, NotRun
from xconform.conformance.known import Errors, KnownBug
from xconform.devices import Device
from xconform.kernels import Kernel, Problem
from xconform.kernels.dtypes import widen
from xconform.reports.model.effects import CRASH, ERROR, IMPRECISE, WRONG, family

_WITNESS_SECONDS = 60


def witnessed(examiner: Examiner, bug: KnownBug) -> bool | Errors:
    """Each witness runs once in a process. One that cannot run shows nothing."""
    device, seen = examiner.case.device, examiner.memory.witnessed
    if (device, bug) not in seen:
        if bug.effect == CRASH:
            with suppress(NoSandbox):
                seen[device, bug] = bool(examiner.apart(_WITNESS_SECONDS, _fatal, bug.witness))
        else:
            seen[device, bug] = _witness(device, bug.witness)
    return seen.get((device, bug), False)


def _witness(device: Device, witness: Any) -> Any:
    try:
        return witness(getattr(device, "place", device.index))
    except Exception as error:
        if is_shortage(error):
            raise NotRun(FULL) from error
    return False


def _fatal(device: Device, kernel: Kernel, witness: Any) -> None:
    _witness(device, witness)
    if not answers(device):
        raise DeviceLost("the witness of a known bug")


def explains(examiner: Examiner, bug: KnownBug, fault: Fault) -> bool:
    """All but the last rule, that the nearest problem without the trigger passes."""
    # An imprecise answer keeps a kernel from being timed. Whole numbers tell it from a wrong one.
    untimed = bug.effect == IMPRECISE and fault.untimed
    alike = (
        family(bug.effect) == family(fault.effect)
        and bug.context in (fault.context, "*")
        and (bug.shows is None or fault.shows <= set(bug.shows))
    )
    return (
        (alike or (untimed and bool(fault.problem)))
        and bug.covers(fault.problem)
        and bool(shown := witnessed(examiner, bug))
        and (bug.effect != ERROR or _same_error(bug, fault, shown))
        and _same_answer(bug, fault)
        and not (untimed and examiner.quietly(fault.problem, exact))
        and (not examiner.case.spec.kernel or _is_inherited(examiner, bug, fault))
    )


def _same_error(bug: KnownBug, fault: Fault, shown: bool | Errors) -> bool:
    """Of the witness's type, and raised where the witness's is: inside the backend itself."""
    assert fault.error is not None
    _, file = raised = origin(fault.error)
    folders = getattr(sys.modules.get(bug.package), "__path__", ())
    inside = not file or any(map(Path(file).is_relative_to, folders))
    return inside and isinstance(shown, list) and raised in map(origin, shown)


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
    """A bug of a library excuses the kernels that call it, and no others."""
    case = examiner.case
    if bug.kernel(case.kernel):
        return True
    library = next(filter(bug.kernel, case.device.kernels()), None)
    if not (library and case.kernel.origin == "user" and fault.check):
        return False
    if library.refuses(fault.problem):
        return _calls_into(case, bug, fault)
    named = case.spec.named and (case.spec.named[0], library.name)  # for its sandbox to open
    other = Case(replace(case.spec, kernel=library, named=named), case.settings, case.note)
    other.judge = case.judge
    theirs = Examiner(other, examiner.memory, examiner.wary)
    for draw in range(16):
        if ours := examiner.quietly(fault.problem, fault.check, draw):
            same = theirs.quietly(fault.problem, fault.check, draw)
            if same and ours.effect in (ERROR, CRASH):
                return (same.effect, same.shows) == (ours.effect, ours.shows)
            alike = same is not None and same.message == ours.message
            if alike or fault.problem.operation == Problem.operation:
                return alike
            break  # the library need not make another operation of the same products
    return _calls_into(case, bug, fault)


def _calls_into(case: Case, bug: KnownBug, fault: Fault) -> bool:
    """Where the two cannot be compared: whether the kernel calls the library inside the trigger.

    That is weaker evidence, so it serves only a bug whose symptoms or answer are listed.
    """
    issued = getattr(case.kernel, "issued", None)
    if not (issued and fault.staged and bug.effect == WRONG and (bug.shows or bug.gives)):
        return False
    with suppress(Exception):
        again = Staged(case.device, fault.staged.problem, fault.staged.held)
        return any(map(bug.covers, issued(again.call)))
    return False
