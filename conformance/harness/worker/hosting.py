"""The two kinds of process that cases run in: an xdist worker, and pytest's own under -n0."""

import faulthandler
import os
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from typing import Any

import msgspec

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.run.blackbox import BlackBox, Deadline, Note, folder_name
from xconform.conformance.engine.subject import Spec
from xconform.conformance.harness.messages import LINE, Answer, Plan
from xconform.kernels import DType

# A problem is sized to take about a second at quick, and a minute at full, at nominal speed.
_SECONDS_A_PROBLEM = {"quick": 120, "full": 600}
_SLOWEST_COMPILE = 20  # times the kernel's nominal
_SECONDS_TO_OPEN = 300  # a user's kernel may be compiled on import


def deadline(spec: Spec, level: str, given: float | None) -> Deadline:
    """By default the clock runs for each problem, so a slow device that gets on is never ended."""
    if given:
        return Deadline(given)
    compiling = spec.kernel.pace(DType.F32).compile if spec.kernel else 0
    return Deadline(_SECONDS_A_PROBLEM[level] + _SLOWEST_COMPILE * compiling, per_problem=True)


def _being_explained(case: Case) -> list[int]:
    """The number of the latest problem, if it has failed and is not yet among the failures."""
    ledger, latest = case.ledger, len(case.ledger.lines) - 1
    if ledger.unexplained:
        return [-1]
    if not (ledger.lines and ledger.examiner.failed and ledger.lines[-1] in ledger.examiner.failed):
        return []
    return [] if any(failed.number == latest for failed in reversed(case.failures)) else [latest]


class OwnProcess:
    """Nothing is survived here, and only an explicit --case-timeout is kept: debuggers wait."""

    def __init__(self, begin: Callable[[Plan], None], timeout: float | None) -> None:
        self.begin, self.timeout = begin, timeout
        self.lost: dict[str, str] = {}
        """For each lost device, the case that lost it."""
        self.stderr = os.dup(2)  # pytest is about to capture it
        faulthandler.enable(self.stderr)

    def opening(self) -> AbstractContextManager[None]:
        return nullcontext()

    def announce(self, plan: Plan | None) -> None:
        if plan:
            self.begin(plan)

    def expect_answer(self) -> None:
        pass

    def answer(self, spec: Spec) -> Answer:
        if culprit := self.lost.get(spec.device_id):
            return Answer(f"the device was lost in {culprit}; without -n0 the run goes on")
        return Answer()

    @contextmanager
    def running(self, spec: Spec, sandboxed: bool) -> Iterator[None]:
        if self.timeout:
            faulthandler.dump_traceback_later(self.timeout, file=self.stderr, exit=True)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    def watch(self, case: Case) -> None:
        pass

    def lose(self, spec: Spec, why: str) -> None:
        self.lost[spec.device_id] = spec.id

    def close(self) -> None:
        faulthandler.disable()
        os.close(self.stderr)


class Worker:
    """Its death costs one case: the controller reads its black box and starts another."""

    def __init__(self, workerinput: Mapping[str, Any], level: str, timeout: float | None) -> None:
        self.line, self.level, self.timeout = workerinput[LINE], level, timeout
        self.asked = False
        self.box = BlackBox(folder_name(workerinput))
        self.lost: dict[str, str] = {}

    def opening(self) -> AbstractContextManager[None]:
        return self.box.watching(Deadline(max(_SECONDS_TO_OPEN, self.timeout or 0)))

    def announce(self, plan: Plan | None) -> None:
        self.line.send(plan and msgspec.json.encode(plan))

    def expect_answer(self) -> None:
        """The controller answers each setup report. Plugins that rerun tests hold those back."""
        self.asked = True

    def answer(self, spec: Spec) -> Answer:
        asked, self.asked = self.asked, False
        try:
            return msgspec.json.decode(self.line.receive(), type=Answer) if asked else Answer()
        except EOFError:
            raise KeyboardInterrupt("the controller is gone") from None

    def running(self, spec: Spec, sandboxed: bool) -> AbstractContextManager[None]:
        """Sandboxes take the suite's time, so then the limit for a case does not apply."""
        return self.box.watching(deadline(spec, self.level, None if sandboxed else self.timeout))

    def watch(self, case: Case) -> None:
        began = time.monotonic()

        def note(doing: str) -> None:
            failed = (x.number for x in case.failures if not (x.known or x.fault.fatal))
            numbers = [-1 if number is None else number for number in islice(failed, 1)]
            numbers = numbers or _being_explained(case)
            running = case.ledger.examiner.running
            pickled = pickle.dumps(running) if running else b""
            self.box.note(Note(doing, pickled, numbers, case.prefix, time.monotonic() - began))

        case.subject.note = note

    def lose(self, spec: Spec, why: str) -> None:
        self.box.leave(why)

    def close(self) -> None:
        self.box.close()


Host = OwnProcess | Worker
