"""Runs one check of one problem, in this process or, if it may be fatal, in the sandbox first."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.blackbox import Remains
from xconform.conformance.engine.case import Case, Check, Spec
from xconform.conformance.engine.causes import Cause, Memory
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.faults import Fault, death_of, fault_of
from xconform.conformance.engine.fences import Fence
from xconform.conformance.engine.pacing import cost
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.engine.room import FULL, answers, is_shortage, require_room
from xconform.conformance.engine.sandbox import Sandbox
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.staging import LATEST, STAGING
from xconform.conformance.engine.verdicts import (
    DeviceLost,
    Failure,
    Inconclusive,
    NoSandbox,
    NotRun,
    Unsupported,
    describe,
)
from xconform.conformance.known import KnownBug, known_bugs
from xconform.devices import Device
from xconform.kernels import Kernel
from xconform.kernels.kernel import KernelUnusable
from xconform.reports.model.effects import CRASH, ERROR, SLOW

NO_FAILURES = (Unsupported, Inconclusive, KernelUnusable, DeviceLost, NotRun)
_PATIENT_SECONDS, _SUSPECT_SECONDS = 120.0, 4.0  # for any problem, and for one that should hang
_DEAREST_SECOND_OPINION = 2.0  # nominal seconds
_SHORT = 256


class Died(Exception):
    """The sandbox died of a problem that a longer check was about to run."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Examiner:
    def __init__(self, case: Case, memory: Memory, wary: bool = False) -> None:
        self.case, self.memory, self.wary = case, memory, wary
        """A `wary` one tries every problem in the sandbox first."""
        self.running: tuple[Any, Check] | None = None
        self.hangs: set[Any] = set()
        self.bugs = [bug for bug in known_bugs() if bug.belongs_to(case.device)]

    @property
    def causes(self) -> list[Cause]:
        spec = self.case.spec
        with suppress(Unsupported):
            return self.memory.causes[self.case.kernel, spec.requirement.operation, self.case.dtype]
        return self.memory.causes[spec.id]

    def examine(self, problem: Any, check: Check, rng: Generator) -> Fault | None:
        """What goes wrong in checking `problem`."""
        if isinstance(check, Fence):
            return self.death(problem, check)
        if self.may_die(problem) and (death := self.death(problem, check)):
            return death
        self.running = problem, check
        self.case.note("")
        screen = STAGING.set(self.staging)
        try:
            _patiently(self.case, problem, check, rng)
        except NO_FAILURES:
            raise
        except (Exception, SystemExit) as error:
            fault = self.fault(error, problem, check)
            refused = fault.effect == ERROR and self.case.requirement.beyond
            return None if refused and self.case.kernel.refuses(problem) else fault
        finally:
            self.running = None
            STAGING.reset(screen)
            LATEST.set(None)
        return None

    def staging(self, problem: Any) -> None:
        """Told of each problem that is put on the device, such as those of a sequence."""
        is_own = self.running and self.running[0] is problem
        if not is_own and self.may_die(problem) and (death := self.death(problem, exact)):
            raise Died(death)

    def fault(self, error: BaseException, problem: Any, check: Check | None = None) -> Fault:
        """Raises `DeviceLost` if the device answers no more, and `NotRun` if it is full."""
        if isinstance(error, Died):
            return error.fault
        if not (problem and isinstance(error, Failure)) and not answers(self.case.device):
            raise DeviceLost(describe(error), problem) from error
        if is_shortage(error) and not check:  # no problem has been tried alone, and again
            raise NotRun(FULL) from error
        requirement = None if check is exact else self.case.requirement
        staged = LATEST.get() if problem else None
        return fault_of(error, requirement, problem=problem, check=check, staged=staged)

    def plainest(self, fault: Fault) -> Fault:
        """The failure of the same problem on whole numbers, if it has one: that is the cause."""
        problem = fault.problem
        if isinstance(fault.check, Fence):
            if fault.check.operand:
                return fault
            plain = self.death(problem, exact) or self.quietly(problem, exact)
            deaths = (self.death(problem, check) for check in fault.check.parts(problem))
            return plain or next(filter(None, deaths), fault)
        if fault.check is exact or fault.fatal or fault.effect == SLOW or not problem:
            return fault
        if cost(self.case.pace, problem) > _DEAREST_SECOND_OPINION:
            problem = fault.untimed and self._shortened(problem)
        tries = (self.quietly(problem, exact, draw) for draw in range(2) if problem)
        return next(filter(None, tries), fault)

    def _shortened(self, problem: Any) -> Any:
        """With the same layouts and tails."""
        fit, (m, n, k) = self.case.fit, (min(x, _SHORT + x % _SHORT) for x in problem.size)
        size = fit.snap((m, n, k))
        return hasattr(problem, "recipe") and fit.takes({**problem.recipe, "size": size})

    def quietly(self, problem: Any, check: Check, draw: int = 0) -> Fault | None:
        """For a problem that the case did not ask for. A draw gives the same data in every run."""
        if check is not exact and 0 in problem.size and problem not in self.case.problems:
            return None  # a check of values or of state has no element to work on
        with suppress(Unsupported, Inconclusive):
            return self.examine(problem, check, np.random.default_rng(draw))
        return None

    def may_die(self, problem: Any) -> bool:
        fatal: list[KnownBug | Cause] = [
            *self._fatal_bugs,
            *(c for c in self.causes if c.proof.effect == CRASH),
        ]
        wary = self.wary and self.case.device not in self.memory.alone
        return wary or any(one.covers(problem) for one in fatal)

    @property
    def _fatal_bugs(self) -> list[KnownBug]:
        """Those that may be here: a witness runs only after a death, since it takes seconds."""
        kernel = self.case.spec.kernel
        return [
            bug
            for bug in self.bugs
            if bug.effect == CRASH
            and self.memory.witnessed.get((self.case.device, bug), True)
            and not (kernel and kernel.origin != "user" and not bug.kernel(kernel))
        ]

    def death(self, problem: Any, check: Check, suspect: bool = False) -> Fault | None:
        """How the sandbox dies of `problem`, if it does."""
        hangs = (c.covers(problem) for c in self.causes if c.proof.status == "timeout")
        quick = suspect or problem in self.hangs or any(hangs)
        seconds = _SUSPECT_SECONDS if quick else _PATIENT_SECONDS
        seconds += 20 * cost(self.case.kernel.pace(problem.dtype), problem)
        check = portable_check(check)
        remains = self.apart(seconds, _survive, problem, check)
        return death_of(remains, (problem, check)) if remains else None

    def apart(self, seconds: float, work: Callable[..., Any], *arguments: Any) -> Remains | None:
        case, sandboxes = self.case, self.memory.sandboxes
        sandbox = sandboxes.setdefault(case.kernel, Sandbox.of(case.spec, case.kernel))
        if refusal := self.memory.alone.get(case.device):
            raise NoSandbox(refusal)
        try:
            return sandbox.run(seconds, partial(case.note, ""), work, *arguments)
        except NoSandbox as reason:
            self.memory.alone[case.device] = str(reason)
            raise


def _patiently(case: Case, problem: Any, check: Check, rng: Generator) -> None:
    """A lack of memory is a fault only if it comes again on a device that has room."""
    try:
        return check(case, problem, rng)
    except Exception as error:
        if not is_shortage(error):
            raise
    LATEST.set(None)  # it holds the operands
    require_room(case.device, problem)
    return check(case, problem, rng)


def portable_check(check: Check) -> Check:
    """What another process can run in its place: only the engine's checks import by name."""
    home = getattr(check, "__module__", "").rpartition(".")[0]
    return check if home == __package__ and "<" not in getattr(check, "__qualname__", "") else exact


def check_alone(device: Device, kernel: Kernel, problem: Any, check: Check = exact) -> None:
    """Check one problem outside any run. Raises if the kernel is wrong."""
    requirement = Requirement("gemm.alone", "", print, operation=type(problem))
    spec = Spec(requirement, device, device.type, kernel, problem.dtype)
    STAGING.set(None)
    _patiently(Case(spec, Settings()), problem, check, np.random.default_rng(0))


def _survive(device: Device, kernel: Kernel, problem: Any, check: Check) -> None:
    try:
        check_alone(device, kernel, problem, check)
    except NotRun:
        raise
    except (Exception, SystemExit) as error:
        if not answers(device):
            raise DeviceLost(describe(error)) from error
