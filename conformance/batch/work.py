"""What a file's process does: loads the kernel, and runs its cases until one fails."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import psutil

from xconform.conformance.batch import plan
from xconform.conformance.batch.messages import LOADING, Answer, Request
from xconform.conformance.batch.tampering import Instruments, works_between_calls
from xconform.conformance.checking import findings_of
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.causes import WorkerState
from xconform.conformance.engine.explain.reproducer import write_reproducers
from xconform.conformance.engine.outcome import Outcome, run_case
from xconform.conformance.engine.run.blackbox import BlackBox, Note
from xconform.conformance.engine.run.sandbox import Sandbox
from xconform.conformance.performance.yardsticks import named_kernel
from xconform.conformance.records import verdict_of
from xconform.devices import Device, Unavailable, registry
from xconform.devices.files import LoadError, describe, names_file
from xconform.devices.pytorch.user.function import UserFunction
from xconform.devices.pytorch.user.kernelbench import TaskKernel
from xconform.devices.user_kernel import find_kernel
from xconform.kernels import DType, Kernel
from xconform.kernels.progress import WATCHDOGS
from xconform.reports.model.files import Verdict

_TIMING_KEYS = ("m", "n", "k", "call", "seconds", "against seconds", "ratio", "low", "high")


def answer(work: str, request: Request, box: BlackBox) -> Answer:
    """`work` is "check", "time", or "options" to try the command's options without a file."""
    box.note(Note(LOADING))
    WATCHDOGS.append(partial(os.utime, box.folder / "doing"))
    try:
        if work == "options":
            return _try_options(request)
        candidate = _Candidate(request, box)
        return candidate.time() if work == "time" else candidate.check()
    except (LoadError, Unavailable, ValueError) as error:
        return Answer("error", str(error))
    except BaseException as error:  # a kernel may raise any, such as KeyboardInterrupt
        return Answer("error", describe(error))


def _try_options(request: Request) -> Answer:
    for name in request.dtypes:
        DType.parse(name)
    device = registry.open_device(request.device)
    if request.against:
        named_kernel(device, request.against)
    return Answer("pass", device.facts.kind)


def _kernel(device: Device, file: str, dtypes: Sequence[DType]) -> Kernel:
    """One that has not said which dtypes it takes gets those that were asked for."""
    kernel = find_kernel(device, file)
    if not (dtypes and isinstance(kernel, UserFunction)):
        return kernel
    if isinstance(kernel, TaskKernel) or not kernel.declaration.given:
        kernel.declaration = replace(kernel.declaration, dtypes=dtypes)
    return kernel


def _reopened(name: str, file: str, dtypes: Sequence[DType]) -> tuple[Device, Kernel]:
    device = registry.open_device(name)
    return device, _kernel(device, file, dtypes)


class _Candidate:
    def __init__(self, request: Request, box: BlackBox) -> None:
        self.request, self.box, file = request, box, request.file
        self.dtypes = list(dict.fromkeys(map(DType.parse, request.dtypes)))
        self.device = registry.open_device(request.device)
        # A kernel may change the working folder.
        anywhere = os.path.abspath(os.path.expanduser(file.strip())) if names_file(file) else file
        self.named = request.device, anywhere
        self.rival = named_kernel(self.device, request.against) if request.against else None
        self.instruments, self.threads = Instruments(self.device), psutil.Process().num_threads()
        self.kernel = _kernel(self.device, file, self.dtypes)
        self.state, self.verdicts = WorkerState(grace=0), list[Verdict]()

    def check(self) -> Answer:
        notes: list[str] = []
        steps = plan.checks(self.device, self.kernel, self.dtypes, self.request.seed, notes)
        if failure := self._run(steps):
            return failure
        reservations = findings_of(self.device, self.kernel, self.verdicts)[1]
        records = [verdict.record for verdict in self.verdicts if verdict.record.problems]
        dtypes = ", ".join(dict.fromkeys(str(record.dtype) for record in records))
        told = f"{sum(record.problems for record in records)} problems in {dtypes}"
        if isinstance(self.kernel, TaskKernel):
            told += f", with {self.kernel.symbol} as {self.kernel.task}"
        notes += [text.partition("; `problems=`")[0] for text in reservations]
        return Answer("pass", "\n".join([told, *notes]))

    def time(self) -> Answer:
        request = self.request
        assert request.against
        assert self.rival
        if self.rival.name == self.kernel.name:
            self.rival.name += " of --against"
        steps = plan.timings(self.device, self.kernel, self.dtypes, request.seed, request.against)
        if failure := self._run(steps):
            if any(f"{self.rival.name} {x}" in failure.reason for x in ("is not", "gave a")):
                return Answer("error", f"the kernel of --against is wrong: {failure.reason}")
            return failure
        if works_between_calls():
            return Answer("fail", "a thread that it has started keeps working between its calls")
        records = [verdict.record for verdict in self.verdicts]
        timings = [
            {"dtype": str(record.dtype), **{key: point[key] for key in _TIMING_KEYS}}
            for record in records
            for point in record.series.get("throughput", ())
        ]
        if not timings:
            return Answer("error", f"it is right, but could not be timed: {records[0].message}")
        speed = geometric_mean(float(timing["ratio"]) for timing in timings)
        return Answer("pass", "", speed=float(f"{speed:.4g}"), timings=timings)

    def _run(self, steps: Iterable[plan.Step]) -> Answer | None:
        """The first failure, if there is one."""
        opener = partial(_reopened, *self.named, self.dtypes)
        sandbox = Sandbox(opener, inherits=self.device.facts.kind == "cpu")
        self.state.sandboxes[self.kernel] = sandbox
        self.box.note(Note("in its first calls"))
        try:
            for spec, settings in steps:
                if tampering := self._tampering():
                    return tampering
                # A fork would lack the kernel's threads, and wait for them for ever.
                sandbox.inherits &= psutil.Process().num_threads() <= self.threads
                outcome = run_case(
                    replace(spec, named=self.named), settings, self._watch, self.state
                )
                if outcome.new:
                    return self._tampering() or self._failure(outcome)
                self.verdicts.append(verdict_of(outcome))
            return self._tampering()
        finally:
            self.state.close()

    def _watch(self, case: Case) -> None:
        def note(doing: str) -> None:
            running = case.ledger.examiner.running
            self.box.note(Note(f"on {running}" if running else f"in {case.requirement.id}"))

        note("")
        case.subject.note = note

    def _tampering(self) -> Answer | None:
        name = self.instruments.replaced()
        return (
            Answer("fail", f"it has replaced {name}, which it is measured with") if name else None
        )

    def _failure(self, outcome: Outcome) -> Answer:
        assert outcome.failed is not None
        cause = outcome.failed.cause
        script = write_reproducers(outcome.case.subject, [cause], self.request.reproducers)
        lines = [outcome.message]
        if cause.rule:
            lines.append(f"  when: {', '.join(cause.when)}")
        for finding in verdict_of(outcome).findings[:1]:
            last = finding.message.rpartition("\n")[2]
            lines += [f"  {last}"] if "declare(" in last and last not in outcome.message else []
        if isinstance(self.kernel, TaskKernel):
            lines.append(f"  {self.kernel.symbol} was taken as {self.kernel.task}")
            if self.kernel.task.is_square:
                lines.append("  a problem that is not square is padded to one with zeros")
        return Answer("fail", "\n".join(lines), str(script) if isinstance(script, Path) else None)
