"""Checks one problem, in this process or, if it may be fatal, in the sandbox first."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from xconform.conformance.engine.causes import Cause, WorkerState
from xconform.conformance.engine.faults import (
    Fault,
    OwnCheck,
    death_of,
    fault_of_line,
    fault_of_requirement,
)
from xconform.conformance.engine.judge.checking import check as check_line
from xconform.conformance.engine.judge.screen import check_huge, screen
from xconform.conformance.engine.plan.prices import is_huge, is_screened
from xconform.conformance.engine.plan.sizes import PLAIN_SIZE
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.engine.run.blackbox import Remains
from xconform.conformance.engine.run.histories import steps_of
from xconform.conformance.engine.run.room import FULL, device_is_alive, lacks_memory, require_room
from xconform.conformance.engine.run.sandbox import Sandbox
from xconform.conformance.engine.run.staging import LATEST, STAGING, Staged
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.axes import FENCES, MemoryKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.subject import Spec, Subject
from xconform.conformance.engine.verdicts import (
    DeviceLost,
    Failure,
    Inconclusive,
    NoSandbox,
    NotLaunched,
    NotRun,
    Unsupported,
    describe,
)
from xconform.conformance.known import KnownBug, known_bugs
from xconform.devices import Device
from xconform.kernels import Kernel
from xconform.kernels.kernel import KernelUnusable
from xconform.kernels.options import Declined
from xconform.kernels.progress import progress
from xconform.reports.model.effects import CRASH, ERROR

NOT_KERNEL_FAULTS = (Unsupported, Inconclusive, KernelUnusable, DeviceLost, NotRun)
_PATIENT_SECONDS, _SUSPECT_SECONDS = 120.0, 4.0  # for any problem, and for one that should hang
_SLOWER = 20  # times its nominal price that a problem may take on top of that
_MOST_TURNS, _TURNS_SECONDS = 8, 0.1  # of one problem in the sandbox
_OTHER_SIZE = (128, 64, 192)  # for a call between two of the plain size


class Died(Exception):
    """The sandbox died of a problem that a longer check was about to run."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Examiner:
    def __init__(self, subject: Subject, state: WorkerState, always_sandbox: bool = False) -> None:
        self.subject, self.state, self.always_sandbox = subject, state, always_sandbox
        self.running: Line | None = None
        self.hangs: set[Line] = set()
        self.failed: set[Line] = set()
        """Those that went wrong in this process, explained or not."""
        self.survived: set[Line] = set()
        """Those that the sandbox has just got through."""
        self.bugs = [bug for bug in known_bugs() if bug.belongs_to(subject.device)]

    @property
    def causes(self) -> list[Cause]:
        subject, spec = self.subject, self.subject.spec
        with suppress(Unsupported):
            return self.state.causes[subject.kernel, spec.requirement.operation, subject.dtype]
        return self.state.causes[spec.id]

    def examine(self, line: Line, check: OwnCheck | None = None) -> Fault | None:
        """What goes wrong in checking `line`, or in putting its product through `check`."""
        if line.memory in FENCES:
            return self.death(line)
        for risky in [*self._at_fences(line), line] if self.may_die(line) else ():
            if death := self.death(risky):
                return death
        if not check:
            self._come_between(line)
        self.announce(line)
        token, launches = STAGING.set(self.staging if check else None), self.subject.launches
        try:
            _patiently(self.subject, line, check)
        except NOT_KERNEL_FAULTS:
            raise
        except (Exception, SystemExit) as error:
            fault = replace(
                self.fault(error, line, check), launches=self.subject.launches - launches
            )
            refused = fault.effect == ERROR and self.subject.spec.requirement.beyond
            if refused and self.subject.kernel.refuses(fault.problem):
                return None
            self.failed.add(line)
            return fault
        finally:
            self.running = None
            STAGING.reset(token)
            LATEST.set(None)
        return None

    def _at_fences(self, line: Line) -> list[Line]:
        """Each of its calls in which a listed bug reads past an operand, with a fence there."""
        bugs = [bug for bug in self.fatal_bugs if bug.overreads]
        calls = [step.line for step in steps_of(line, self.subject.fit)] if bugs else []
        fenced = (
            Line(x.product, x.recipe, memory=MemoryKind.FENCE_AFTER, fenced=bug.overreads)
            for x in calls
            for bug in bugs
            if bug.covers(x.product)
        )
        return list(dict.fromkeys(fenced))

    def announce(self, line: Line) -> None:
        """So that a death can name it."""
        self.running = line
        self.state.last_size[self.subject.kernel] = line.product.size
        self.subject.note("")

    def _come_between(self, line: Line) -> None:
        """A problem whose history does not say so must not follow a call of its own size."""
        subject, fit = self.subject, self.subject.fit
        if self.state.last_size.get(fit.kernel) != line.product.size or subject.pace.compile:
            return
        sizes = (x for x in map(fit.snap, (PLAIN_SIZE, _OTHER_SIZE)) if x != line.product.size)
        if (other := fit.line({"size": next(sizes, PLAIN_SIZE)})) and not self.may_die(other):
            self.announce(other)
            with suppress(Exception, SystemExit):  # its own case will tell
                values = other.product.whole_numbers(np.random.default_rng(0), fit.arithmetic)
                staged = Staged(subject.device, other.product, values)
                fit.kernel.launch(staged.call)
                subject.device.synchronize()

    def staging(self, product: Any) -> None:
        """Told of each product that a requirement's own check puts on the device."""
        line, is_own = Line(product), self.running and self.running.product is product
        if not is_own and self.may_die(line) and (death := self.death(line)):
            raise Died(death)

    def fault(self, error: BaseException, line: Line | None, check: OwnCheck | None) -> Fault:
        """Raises `DeviceLost` if the device answers no more, and `NotRun` if it is full."""
        if isinstance(error, Died):
            return error.fault
        device = self.subject.device
        # Only a problem that was tried alone, and again with room to spare, is to blame.
        if not (line and line is self.running and not check) and lacks_memory(device, error):
            raise NotRun(FULL) from error
        if not (line and isinstance(error, Failure)) and not device_is_alive(device):
            raise DeviceLost(describe(error), line) from error
        staged = LATEST.get() if line else None
        if line and line is self.running and not check:
            return fault_of_line(error, line, staged)
        requirement = self.subject.spec.requirement
        return fault_of_requirement(error, requirement, line=line, check=check, staged=staged)

    def quietly(self, line: Line, check: OwnCheck | None = None) -> Fault | None:
        """For a problem that the case did not ask for."""
        with suppress(Unsupported, Inconclusive):
            return self.examine(line, check)
        return None

    def may_die(self, line: Line) -> bool:
        if line in self.survived:
            return False
        everything = self.always_sandbox and self.subject.device not in self.state.alone
        return everything or self.is_suspect(line)

    def is_suspect(self, line: Line) -> bool:
        """Whether a crash that is listed, or that was seen, may lie in one of its calls."""
        bugs = self.fatal_bugs
        causes = [x for x in self.causes if x.minimal.effect == CRASH and not x.minimal.flaky]
        if not (bugs or causes):
            return False
        calls = dict.fromkeys([line, *(step.line for step in steps_of(line, self.subject.fit))])
        return any(bug.covers(x.product) for x in calls for bug in bugs) or any(
            cause.may_cover(x) for x in calls for cause in causes
        )

    @property
    def kernel_bugs(self) -> list[KnownBug]:
        """The known bugs that some problems may meet on this kernel."""
        return [bug for bug in self.bugs if bug.trigger and bug.kernel(self.subject.kernel)]

    @property
    def fatal_bugs(self) -> list[KnownBug]:
        """Those that may be here: a witness runs only after a death, since it takes seconds."""
        kernel, operation = self.subject.spec.kernel, self.subject.spec.requirement.operation
        return [
            bug
            for bug in self.bugs
            if (bug.effect == CRASH or bug.overreads)
            and not {"dense", operation.operation}.isdisjoint(bug.operations)
            and self.state.witnessed.get((self.subject.device, bug), True)
            and not (kernel and kernel.origin != "user" and not bug.kernel(kernel))
        ]

    def death(self, line: Line, may_hang: bool = False) -> Fault | None:
        """How the sandbox dies of `line`, if it does. One that `may_hang` is given less time."""
        hangs = (x.may_cover(line) for x in self.causes if x.minimal.status == "timeout")
        quick = may_hang or line in self.hangs or any(hangs)
        seconds = _SUSPECT_SECONDS if quick else _PATIENT_SECONDS
        seconds += _SLOWER * self.subject.nominal_prices.of(line, screened=False)
        lines = [line] * turns_to_crash(self.subject, line)
        remains = self.run_in_sandbox(seconds, _survive, lines, *self._limits)
        return death_of(remains, line) if remains else None

    def dies_alone(self, line: Line) -> bool:
        """In a new sandbox, which no earlier problem can have harmed."""
        self.state.sandboxes[self.subject.kernel].close()
        return bool(self.death(line))

    def survives(self, lines: Sequence[Line]) -> bool:
        """Whether the sandbox gets through all of them, which is quicker than one at a time."""
        dearest = max(map(self.subject.nominal_prices.of, lines))
        seconds, self.survived = _SUSPECT_SECONDS + _SLOWER * dearest, set()
        with suppress(NoSandbox):
            if not self.run_in_sandbox(seconds, _survive, lines, *self._limits, True):
                self.survived = set(lines)
        return bool(self.survived)

    @property
    def _limits(self) -> tuple[bool, tuple[Declined, ...]]:
        """With these the sandbox makes the same calls before a problem as this process does."""
        return self.subject.fit.is_beyond, self.subject.fit.declines

    def run_in_sandbox(
        self, seconds: float, work: Callable[..., Any], *arguments: Any
    ) -> Remains | None:
        subject, sandboxes = self.subject, self.state.sandboxes
        if refusal := self.state.alone.get(subject.device):
            raise NoSandbox(refusal)
        if (kernel := subject.kernel) not in sandboxes:
            sandboxes[kernel] = Sandbox.of(subject.spec.named, subject.device, kernel)
        try:
            return sandboxes[kernel].run(seconds, partial(subject.note, ""), work, *arguments)
        except NotLaunched:
            raise
        except NoSandbox as reason:
            self.state.alone[subject.device] = str(reason)
            raise


def turns_to_crash(subject: Subject, line: Line) -> int:
    """A stray write on the host ends a process only in a later call, which should be its own."""
    if subject.device.facts.kind != "cpu" or line.memory in FENCES:
        return 1
    price = subject.nominal_prices.of(line, screened=False)
    return min(ceil(_TURNS_SECONDS / price), _MOST_TURNS)


def _patiently(subject: Subject, line: Line, check: OwnCheck | None = None) -> None:
    """A lack of memory is a fault only if it comes again on a device that has room."""

    def once() -> None:
        if check:
            check(line.product, np.random.default_rng(line.data))
        elif is_huge(line):
            check_huge(subject, line)
        else:
            check_line(subject, line)

    try:
        return once()
    except NOT_KERNEL_FAULTS:
        raise
    except Exception as error:
        if not lacks_memory(subject.device, error):
            raise
    LATEST.set(None)  # it holds the operands
    require_room(subject.device, line.product)
    return once()


def _alone(device: Device, kernel: Kernel, line: Line, beyond: bool) -> Subject:
    product = line.product
    requirement = Requirement("gemm.alone", "", print, operation=type(product), beyond=beyond)
    STAGING.set(None)
    return Subject(Spec(requirement, device, device.type, kernel, product.dtype), Settings())


def check_alone(device: Device, kernel: Kernel, problem: str) -> None:
    """Check one line outside any run. Raises if the kernel is wrong."""
    line = Line.parse(problem)
    subject = _alone(device, kernel, line, beyond=False)
    with suppress(Unsupported):  # a kernel may have failed on what it is meant to refuse
        line = subject.fit.adopt(line)
    _patiently(subject, line)


def _survive(
    device: Device,
    kernel: Kernel,
    lines: Sequence[Line],
    beyond: bool,
    declines: tuple[Declined, ...],
    quickly: bool = False,
) -> None:
    kernel.declines[lines[0].product.operation, lines[0].product.dtype] = declines
    subject = _alone(device, kernel, lines[0], beyond)
    for line in lines:
        progress()
        try:
            if quickly and is_screened(line):
                (screened,) = screen(subject, [line], lambda line: None, trace=False)
                if screened.error:  # it may have cost the device
                    raise screened.error
            else:
                _patiently(subject, line)
        except NotRun:
            raise
        except (Exception, SystemExit) as error:
            if not device_is_alive(device):
                raise DeviceLost(describe(error)) from error
            if line.memory in FENCES:  # any other line is about to be checked outside the sandbox
                raise NotLaunched(f"nothing ran at the fence: {describe(error)}") from None
