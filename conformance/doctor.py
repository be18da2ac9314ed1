"""`xconform doctor`: what will run on a device, and whether its arithmetic is as declared."""

import multiprocessing
import os
import platform
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from math import inf
from pathlib import Path
from textwrap import indent
from typing import Any

from tabulate import tabulate

from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.causes import WorkerState
from xconform.conformance.engine.outcome import Outcome, run_case
from xconform.conformance.engine.plan.planner import TOO_SLOW
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.engine.run.sandbox import interrupts_blocked
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.fitting import fit
from xconform.conformance.engine.subject import Spec, Value
from xconform.conformance.engine.verdicts import DeviceLost, describe, portable
from xconform.devices import Device, Unavailable, Unsupported, registry
from xconform.devices.files import LoadError, names_file
from xconform.devices.user_kernel import load_kernel
from xconform.kernels import Arithmetic, DType, Kernel, Problem
from xconform.kernels.dtypes import FNUZ, INPUTS
from xconform.kernels.operation import Product
from xconform.kernels.operations import FAMILIES
from xconform.reports.model.files import BadInput

SECONDS = 15.0
"""After this, a further dtype gets one product and no probes."""
PATIENCE = 120.0
"""Seconds of silence that count as a hang."""
_CLOSING_SECONDS = 5
# Giving up one of these excuses other shortfalls too, so they are the first to be taken back.
_BROAD = ("input_bits", "exponent_bits", "full_partials")
_FOLDERS = re.compile(r"""(?<![\w.:/\\])(?:[A-Za-z]:|~|\.\.?)?(?:/|\\+)(?:[^\s/\\'":]+[/\\]+)+""")
_HURRIED = Settings(effort=0.05, explaining=0.01)  # it reads the probes, and seeks no rule


def doctor(device: str, kernels: Sequence[str], dtypes: Sequence[str]) -> bool:
    """Print the report, and return whether all is well. The device is opened in a child process."""
    try:
        chosen = list(dict.fromkeys(map(DType.parse, dtypes)))
    except ValueError as error:
        raise BadInput(str(error)) from None
    context = multiprocessing.get_context("spawn")
    line, far_end = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        log = Path(folder, "log")
        log.touch()
        arguments = (far_end, log, device, kernels, chosen, SECONDS)
        child = context.Process(target=_examine, args=arguments)
        with interrupts_blocked():
            child.start()
        far_end.close()
        doing = "opening the device"
        try:
            while line.poll(PATIENCE):
                match line.recv():
                    case "doing", doing:
                        pass
                    case "text", text:
                        print(anonymous(text), flush=True)
                    case "refused", reason:
                        raise BadInput(anonymous(" ".join(reason.split())))
                    case "well", well:
                        child.join(_CLOSING_SECONDS)
                        return bool(well)
            fate = f"no answer in {PATIENCE:g} s"
        except (EOFError, BrokenPipeError):
            child.join(PATIENCE)
            fate = f"the process died with status {child.exitcode}"
        finally:
            child.kill()
            child.join()
        last_words = log.read_text(errors="replace").splitlines()[-5:]
    print(anonymous("\n  ".join([f"\nRED: {fate}, at: {doing}", *last_words])))
    return False


def anonymous(text: str) -> str:
    """Only the last name of each path is left."""
    return _FOLDERS.sub(".../", portable(text))


def _examine(
    line: Any, log: Path, named: str, wanted: Sequence[str], dtypes: Sequence[DType], seconds: float
) -> None:
    with log.open("ab") as file:  # drivers and warnings print paths
        for number in (1, 2):
            os.dup2(file.fileno(), number)
    try:
        device = registry.open_device(named)
        kernels = {_kernel(device, name): name for name in wanted}
        kernels = kernels or {kernel: kernel.name for kernel in device.kernels()}
    except (Unavailable, LoadError) as reason:
        line.send(("refused", str(reason)))
        return
    line.send(("text", "\n".join(_about(device))))
    deadline = time.monotonic() + seconds
    visit = _Visit(device, named, kernels, deadline, lambda doing: line.send(("doing", doing)))
    found = list[_Diagnosis]()
    usual = [x for x in DType if x not in FNUZ or x in device.facts.matrix_units]
    try:
        for kernel in kernels:
            chosen, asked = dtypes or usual, bool(wanted)
            own = [visit.diagnose(kernel, x, asked) for x in chosen if x in (*INPUTS, *FNUZ)]
            for operation in FAMILIES:
                for dtype in (x for x in chosen if x in operation.dtypes):
                    tried = asked or bool(dtypes and not kernel.pace(dtype).compile)
                    own.append(visit.sample(kernel, operation, dtype, tried))
            line.send(("text", "\n".join(_section(kernel, own))))
            found += own
        if faults := sum(bool(one.fault) for one in found):
            verdict = f"RED: {faults} of {len(found)} kernels and dtypes are not as declared"
        elif any(one.runs for one in found):
            verdict = "GREEN on this sample. The whole check is xconform run, with the same options"
        else:
            verdict = "RED: nothing ran"
    except DeviceLost as lost:
        verdict = f"RED: {lost}"
    line.send(("text", f"\n{verdict}"))
    line.send(("well", verdict.startswith("GREEN")))
    device.close()


def _kernel(device: Device, name: str) -> Kernel:
    if names_file(name):
        return load_kernel(device, name)
    own = {kernel.name: kernel for kernel in device.kernels()}
    if name.lower() not in own:
        raise LoadError(f"unknown kernel {name!r}; choose from {', '.join(own)} or FILE.py:NAME")
    return own[name.lower()]


@dataclass
class _Diagnosis:
    """Of one kernel in one dtype."""

    dtype: DType
    runs: bool = False
    notes: list[str] = field(default_factory=list)
    declared: Arithmetic | None = None
    """None if it was not probed."""
    fitting: Arithmetic | None = None
    """What passes the probes, if anything at or above the floor does."""
    settled: bool = True
    """False if a known bug or the kernel's pace kept a probe from its verdict."""
    measured: dict[str, Value] = field(default_factory=dict)
    fault: str = ""
    operation: str = Problem.operation


def _absent(dtype: DType, reason: str) -> _Diagnosis:
    """Without the dtype's name, one line serves all that have the same reason."""
    reason = re.sub(rf"(?<=of |in |or ){dtype}\b", "this dtype", reason)
    return _Diagnosis(dtype, notes=[f"does not run: {reason}"])


@dataclass(frozen=True)
class _Visit:
    device: Device
    named: str
    names: Mapping[Kernel, str]
    """The `--device` and each `--kernel`, by which a sandbox opens them again."""
    deadline: float
    note: Callable[[str], None]
    witnessed: dict[object, Any] = field(default_factory=dict)
    probed: list[DType] = field(default_factory=list)

    def diagnose(self, kernel: Kernel, dtype: DType, asked: bool) -> _Diagnosis:
        self.note(f"{kernel.name} {dtype}")
        try:
            fit(kernel, dtype)
        except Unsupported as reason:
            return _absent(dtype, str(reason))
        except Exception as error:
            return _Diagnosis(dtype, fault=describe(error))
        if kernel.pace(dtype).compile and not asked:
            return _Diagnosis(dtype, notes=["not tried, as it compiles: name it with --kernel"])
        declared, probes = kernel.arithmetic(dtype), _probes(dtype)
        (plain,) = outcomes = self._run(kernel, dtype, declared, probes[:1])
        if plain.status == "unsupported":
            return _absent(dtype, plain.message)
        found = _Diagnosis(
            dtype, True, [f"not taken: {reason}" for reason in _refusals(kernel, dtype)]
        )
        if self.probed and time.monotonic() > self.deadline:  # a first launch may take all of it
            found.notes.append("runs, but there was no time to probe it: use --kernel and --dtype")
        elif not plain.fatal:
            self.probed.append(dtype)
            found.declared = found.fitting = declared
            outcomes += self._run(kernel, dtype, declared, probes[1:])
        if failed := [outcome for outcome in outcomes if outcome.new]:
            found.fault, found.fitting = failed[0].message, None
            if found.declared and (promise := self._fitting(kernel, dtype, failed)):
                again = self._run(kernel, dtype, promise, probes)
                if not any(outcome.new for outcome in again):
                    found.fitting, outcomes = promise, again  # a broken promise misleads the probes
        for outcome in outcomes:
            found.measured |= outcome.case.measurements
            found.notes += (bugs := _known_bugs(outcome))
            found.settled &= not bugs and outcome.message != TOO_SLOW
        return found

    def sample(
        self, kernel: Kernel, operation: type[Product], dtype: DType, tried: bool
    ) -> _Diagnosis:
        """Another operation has no probes, and gets a product or two if it is `tried`."""
        found, name = _Diagnosis(dtype, operation=operation.operation), operation.operation
        self.note(f"{kernel.name} {name} {dtype}")
        try:
            fit(kernel, dtype, operation)
        except Unsupported:
            return found
        except Exception as error:
            return replace(found, fault=describe(error))
        if not tried or (self.probed and time.monotonic() > self.deadline):
            return replace(found, notes=[f"takes {name} products (not tried)"])
        row = catalogue()[f"gemm.{name}.sizes"]
        (outcome,) = self._run(kernel, dtype, kernel.arithmetic(dtype), [row])
        found.runs = outcome.status != "unsupported"
        found.fault = outcome.message if outcome.new else ""
        runs = f"runs {name} products" if found.runs else f"no {name} products: {outcome.message}"
        return replace(found, notes=[runs, *_known_bugs(outcome)])

    def _run(
        self,
        kernel: Kernel,
        dtype: DType,
        promise: Arithmetic,
        probes: Sequence[Requirement],
        grace: float = inf,
    ) -> list[Outcome]:
        """The probes, as if the kernel declared `promise`, and a pace that gets few problems."""
        posing, own = copy(kernel), kernel.pace(dtype)
        posing.declines = kernel.declines  # one library is asked once
        pace = replace(own, gflops=min(own.gflops / 30, 0.1), assumed=False)
        vars(posing).update(arithmetic=lambda _: promise, pace=lambda _: pace)

        def watch(case: Case) -> None:
            def note(doing: str) -> None:
                self.note(f"{case.spec.id} {case.ledger.examiner.running or doing}")

            case.subject.note = note

        outcomes, named = [], (self.named, self.names[kernel])
        with closing(WorkerState(witnessed=self.witnessed, grace=grace)) as state:
            for probe in probes:
                spec = Spec(probe, self.device, self.device.type, posing, dtype, named)
                outcomes.append(outcome := run_case(spec, _HURRIED, watch, state))
                if isinstance(outcome.fatal, DeviceLost):
                    raise DeviceLost(outcome.message)
        return outcomes

    def _fitting(
        self, kernel: Kernel, dtype: DType, failed: Sequence[Outcome]
    ) -> Arithmetic | None:
        """Give up every promise that no probe reads off directly, and take back those that hold."""
        declared = kernel.arithmetic(dtype)
        measured = {name: x for one in failed for name, x in one.case.measurements.items()}

        def failing(promise: Arithmetic, probes: Sequence[Requirement]) -> Iterator[Requirement]:
            return (one for one in probes if self._run(kernel, dtype, promise, [one], 0)[0].new)

        choices: dict[str, list[Any]] = {}
        for name, value in asdict(declared).items():
            weaker: Any = range(value, 0, -1)
            if isinstance(value, bool):
                weaker = [True, False] if value else [False]
            allowed = [x for x in weaker if not replace(declared, **{name: x}).below_floor(dtype)]
            seen = measured.get(_label(name))
            choices[name] = [seen] if seen in allowed else allowed or [value]
        most, promise = (
            replace(declared, **{name: values[end] for name, values in choices.items()})
            for end in (0, -1)
        )
        left = list(failing(most, [outcome.case.requirement for outcome in failed]))
        if any(failing(promise, left)):
            return None
        for name in sorted(choices, key=lambda name: name not in _BROAD):
            stronger = (replace(promise, **{name: value}) for value in choices[name][:-1])
            promise = next((one for one in stronger if not any(failing(one, left))), promise)
        return None if promise == declared else promise


def _known_bugs(outcome: Outcome) -> list[str]:
    causes = (failed.cause for failed in outcome.case.failures)
    return [f"known bug: {cause.bug.title}" for cause in causes if cause.bug]


def _probes(dtype: DType) -> list[Requirement]:
    """The requirements that rest on the declared arithmetic, after a plain product."""
    rows = catalogue()
    chapter = (row for row in rows.values() if row.chapter == "tolerance")
    probes = [
        row
        for row in (*chapter, rows["gemm.values.nonfinite"])
        if dtype in row.dtypes and row.operation is Problem and row.sizes != "recorded"
    ]
    return [rows["gemm.plain"], *probes]


def _refusals(kernel: Kernel, dtype: DType) -> list[str]:
    """Its reasons against single changes to a plain product."""
    found = fit(kernel, dtype)
    m, n, k = size = found.snap((64, 64, 64))
    recipes: list[dict[str, Any]] = [{"size": (m + 1, n, k)}, {"size": (m, n + 1, k)}]
    recipes += [{"size": (m, n, k + 1)}, {"size": (1, n, k)}, {"size": (m, n, 0)}]
    recipes += [{"size": size, axis: x} for axis, xs in Problem.axes.items() for x in xs]
    return list(filter(None, (found.refuses(found.build(recipe)) for recipe in recipes)))


def _label(name: str) -> str:
    """A field of `Arithmetic`, as the probes call it."""
    return name.replace("_", " ")


def _about(device: Device) -> Iterator[str]:
    facts = device.facts
    yield (
        f"xconform {version('xconform')}, Python {platform.python_version()}, "
        f"{platform.system()} {platform.release()} {platform.machine()}"
    )
    rows = {
        f"{device.type}:{device.index}": facts.name + " (a stand-in)" * facts.stand_in,
        "driver": facts.driver,
        "hardware": f"{facts.kind}, {facts.cores} cores, {facts.memory / 2**30:.0f} GiB",
        "matrix units": ", ".join(facts.matrix_units) or "none reported",
        **facts.versions,
        **facts.details,
        "streams": _streams(device),
        "footprint": "runs" if device.libraries() else "does not run: no libraries are named",
    }
    yield tabulate(rows.items(), tablefmt="plain", disable_numparse=True)


def _streams(device: Device) -> str:
    if not device.streams:
        return "do not run: the plugin has none"
    kind = "emulated, so they say little of the backend" if device.streams.emulated else "real"
    try:
        device.streams.event(timing=True)
    except Unsupported as reason:
        return f"{kind}; no timing events: {reason}"
    return kind


def _section(kernel: Kernel, found: Sequence[_Diagnosis]) -> Iterator[str]:
    running = ", ".join(dict.fromkeys(one.dtype for one in found if one.runs))
    yield f"\n{kernel.name}" + (f" runs in {running}" if running else "")
    if columns := {one.dtype: _column(one) for one in found if one.declared and one.measured}:
        names = dict.fromkeys(name for column in columns.values() for name in column)
        rows = [[name, *(column.get(name) for column in columns.values())] for name in names]
        headers = ["declared/measured", *columns]
        yield indent(tabulate(rows, headers, tablefmt="plain", disable_numparse=True), "  ")
    dtypes = defaultdict[str, dict[str, None]](dict)
    for one in found:
        for note in one.notes:
            dtypes[note][one.dtype] = None
    yield from (f"  {', '.join(names)}: {note}" for note, names in dtypes.items())
    taken = {one.operation for one in found if one.notes or one.fault} | {Problem.operation}
    if lacking := dict.fromkeys(one.operation for one in found if one.operation not in taken):
        yield f"  lists none of these products: {', '.join(lacking)}"
    for one in found:
        if one.fault:
            yield indent(f"{one.dtype}: FAIL: {one.fault}\n{_advice(kernel, one)}".strip(), "  ")


def _column(found: _Diagnosis) -> dict[str, str]:
    """A promise that is not made is not probed, unless a probe measures it on the way."""
    assert found.declared
    held, column = asdict(found.fitting) if found.fitting else {}, {}
    for name, promised in asdict(found.declared).items():
        inferred = held.get(name, "?")
        if inferred == promised and not (promised and found.settled):
            inferred = "?" if promised else "-"
        seen = found.measured.get(_label(name), inferred)
        column[_label(name)] = f"{_word(promised)}/{_word(seen)}"
    facts = {name: _word(seen) for name, seen in found.measured.items() if isinstance(seen, bool)}
    return column | {name: word for name, word in facts.items() if name not in column}


def _word(value: Value) -> str:
    return ("no", "yes")[value] if isinstance(value, bool) else str(value)


def _advice(kernel: Kernel, found: _Diagnosis) -> str:
    dtype = found.dtype
    if not found.fitting:
        return "No declaration at or above the floor fits this." if found.declared else ""
    standard = asdict(Arithmetic.standard(dtype))
    changes = {name: x for name, x in asdict(found.fitting).items() if x != standard[name]}
    if kernel.origin == "user" and type(kernel).__module__.startswith("xconform."):
        code = f"@declare(arithmetic={ {str(dtype): changes} })"
    else:
        fields = "".join(f", {name}={value}" for name, value in changes.items())
        code = f"replace(Arithmetic.standard(DType.{dtype.name}){fields})"
    return f"If that is by design, this declaration fits:\n  {code}"
