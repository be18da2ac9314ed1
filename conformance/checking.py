"""`check_kernel`: the engine, inside a kernel's own tests or a notebook."""

import pickle
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from math import inf
from typing import Any

import cloudpickle

from xconform.conformance.catalogue import LIKELIEST, catalogue, likelihood
from xconform.conformance.engine.causes import WorkerState
from xconform.conformance.engine.outcome import run_case
from xconform.conformance.engine.run.sandbox import CAN_FORK, Sandbox, warm_up
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.subject import Spec
from xconform.conformance.records import verdict_of
from xconform.devices import Device, Unavailable, registry
from xconform.devices.files import LoadError, describe
from xconform.devices.user_kernel import kernel_of
from xconform.kernels import DType, Kernel
from xconform.kernels.declaration import Declaration, declaration_of, declared
from xconform.reports.gate import judging, terminal
from xconform.reports.gate.baseline import Baseline
from xconform.reports.gate.changes import Kind
from xconform.reports.model.files import Verdict
from xconform.reports.model.findings import gathered
from xconform.reports.model.results import FORMAT, DeviceRecord, KernelRecord, Results

_EFFORT = 0.2
_SECONDS_ONCE_FAILED = 4

_opened = cache(registry.open_device)


def check_kernel(
    function: Any,
    device: Any = "cpu",
    dtype: Any = None,
    *,
    seed: int = 0,
    effort: float = 1.0,
    problems: int | None = None,
    **declaration: Any,
) -> None:
    """Check a function `(a, b) -> c`, an `nn.Module` or a `Kernel` for the likeliest faults.

    `dtype` is one or several, by name or as torch has them. By default it is what the function
    declares, or else f16. Other keywords are those of `declare`, and add to its own. `effort`
    multiplies the number of problems. A slow function gets only the first of them, and a warning
    says so, unless `problems` gives the most for each requirement. A failure that comes of a known
    bug in a library that it calls is a warning too.

    Raises `AssertionError` with the findings, and `ValueError` if nothing can be checked.
    """
    __tracebackhide__ = True
    if not (isinstance(effort, int | float) and 0 < effort < inf):
        raise ValueError(f"effort={effort!r} is not a positive number")
    if problems is not None and not (isinstance(problems, int) and problems > 0):
        raise ValueError(f"problems={problems!r} is not a positive whole number")
    own, named = declaration_of(function), declaration.pop("dtypes", dtype)
    if isinstance(function, Kernel) or (own.given and not declaration):
        chosen = own.dtypes if own.given and not named else declared(dtypes=named or "f16").dtypes
    else:
        options = {"dtypes": "f16", **own.options, **declaration}
        options["dtypes"] = named or options["dtypes"]
        own = replace(declared(**options), given=bool(declaration))
        chosen = own.dtypes
    name = f"function:{getattr(function, '__name__', type(function).__name__)}"
    try:
        opened, kernel = _made(str(device), function, name, own)
    except (Unavailable, LoadError) as error:
        raise ValueError(str(error)) from None
    state = WorkerState(grace=_SECONDS_ONCE_FAILED)
    fences = _isolate(state, opened, kernel, (str(device), function, name, own))
    try:
        settings = Settings(seed=seed, effort=_EFFORT * effort, problems=problems)
        verdicts = list(_run(likeliest_specs(opened, kernel, chosen, fences), settings, state))
    finally:
        state.close()
    message, reservations = findings_of(opened, kernel, verdicts)
    if message:
        raise AssertionError(message)
    for text in reservations:
        warnings.warn(text, stacklevel=2)


def _made(device: str, function: Any, name: str, own: Declaration) -> tuple[Device, Kernel]:
    kernel = kernel_of(opened := _opened(device), function, name, declared=own)
    return opened, kernel


def _unpickled(sent: bytes) -> tuple[Device, Kernel]:
    return _made(*pickle.loads(sent))


def _isolate(state: WorkerState, device: Device, kernel: Kernel, making: tuple[Any, ...]) -> bool:
    """Whether another process can have the kernel. A GPU's context does not survive a fork."""
    if device.facts.kind == "cpu" and CAN_FORK:
        return True
    try:
        opener = partial(_unpickled, cloudpickle.dumps(making))
    except Exception as error:
        told = f"no fence is checked, since the kernel cannot be pickled: {describe(error)}"
        warnings.warn(told, stacklevel=3)
        return False
    state.sandboxes[kernel] = Sandbox(opener, inherits=False)
    warm_up()
    return True


def likeliest_specs(
    device: Device, kernel: Kernel, dtypes: Sequence[DType], fences: bool
) -> Iterator[Spec]:
    for id in sorted(catalogue(), key=likelihood):
        row = catalogue()[id]
        usual = row.sizes not in ("given", "recorded", "problem") and row.kernels != "compiling"
        if usual and likelihood(id) < len(LIKELIEST) and (fences or "fence" not in id):
            yield from (
                Spec(row, device, device.type, kernel, x) for x in dtypes if x in row.dtypes
            )


def _run(specs: Iterator[Spec], settings: Settings, state: WorkerState) -> Iterator[Verdict]:
    for spec in specs:
        began, outcome = time.monotonic(), run_case(spec, settings, state=state)
        yield verdict_of(outcome)
        state.until = min(state.until, began + state.grace if outcome.new else inf)
        if outcome.fatal or time.monotonic() > state.until:
            return


def findings_of(
    device: Device, kernel: Kernel, verdicts: Sequence[Verdict]
) -> tuple[str, list[str]]:
    """The new findings as one message, and what a pass must not keep quiet."""
    kernels = {kernel.name: KernelRecord(origin=kernel.origin)}
    cases = [verdict.record for verdict in verdicts]
    results = Results(
        format=FORMAT,
        complete=True,
        devices=[DeviceRecord(id=device.type, name=device.facts.name, kernels=kernels)],
        cases=cases,
        findings=gathered((one for verdict in verdicts for one in verdict.findings), cases),
    )
    found = judging.judge([results], Baseline())
    changes = found.sections().get(Kind.FAILURE, [])
    if not changes and (unrun := [case for case in cases if case.status == "not-run"]):
        raise ValueError(f"{unrun[0].requirement} could not be checked: {unrun[0].message}")
    if not changes and not any(case.problems for case in cases):
        reasons = sorted((case.message for case in cases), key=lambda text: "lists no" in text)
        raise ValueError(
            f"nothing could be checked: {''.join(reasons[:1]) or 'no row has that dtype'}"
        )
    thin = (
        text.partition("; --problems")[0] + "; `problems=` gives it more"
        for text in found.reservations
    )
    return "\n".join(terminal.finding_lines(changes, "found", len(changes))), [
        *found.remarks,
        *thin,
    ]
