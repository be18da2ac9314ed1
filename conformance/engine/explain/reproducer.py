"""Gives a finding its script, once that has been seen to fail as the kernel did."""

import base64
import hashlib
import io
import re
import runpy
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from xconform.conformance.engine.causes import Cause
from xconform.conformance.engine.explain.script import (
    WATCHDOG,
    Script,
    heading,
    standalone,
    turns_for,
)
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.plan.prices import is_huge
from xconform.conformance.engine.run.room import device_is_alive
from xconform.conformance.engine.run.sandbox import Sandbox
from xconform.conformance.engine.space.axes import FENCES
from xconform.conformance.engine.subject import Subject
from xconform.conformance.engine.verdicts import DeviceLost, NoSandbox, NotRun, describe
from xconform.devices import Device
from xconform.kernels import Kernel
from xconform.reports.model.effects import ERROR, SLOW

_PATIENT_SECONDS, _HANGING_SECONDS = 120.0, 5.0  # for any script, and for one that should hang
_LOADING = 'stored = np.load(__file__.removesuffix(".py") + ".npz")'
_NOT_SHOWN = "none, since the fault did not show in a process of its own"


def write_reproducers(subject: Subject, causes: Sequence[Cause], folder: Path) -> Path | str | None:
    """Give each cause its script. Returns that of the first."""
    for cause in causes:
        try:
            cause.reproducer = cause.reproducer or _write(subject, cause.minimal, folder)
        except Exception as error:  # the verdict matters more than its script
            cause.reproducer = f"none could be written: {error}"
        cause.minimal = replace(cause.minimal, staged=None, error=None)  # they hold device memory
    return causes[0].reproducer if causes else None


def in_one_file(path: Path) -> str:
    """The text of a script, with the arrays that it reads from the file beside it."""
    text, arrays = path.read_text("utf-8"), path.with_suffix(".npz")
    if _LOADING not in text:
        return text
    data = base64.encodebytes(arrays.read_bytes()).decode()
    loading = f'stored = np.load(io.BytesIO(base64.b64decode("""\n{data}""")))'
    return text.replace(_LOADING, f"import base64, io\n\n{loading}")


def _write(subject: Subject, minimal: Fault, folder: Path) -> Path | str | None:
    if not (minimal.line and subject.spec.named) or minimal.effect == SLOW or minimal.check:
        return None
    told = None
    for script in _scripts(subject, minimal):
        # A hang is not waited out for as long as a user's run of the script waits.
        tried = script._replace(text=script.text.replace(WATCHDOG, ""))
        with tempfile.TemporaryDirectory() as scratch:
            if _fails_alike(subject, minimal, _save(Path(scratch), subject.spec.id, tried)):
                return _save(folder, subject.spec.id, script)
        told = _NOT_SHOWN
    return told


def _scripts(subject: Subject, minimal: Fault) -> Iterator[Script]:
    """One that needs only the backend is the better, where the kernel can be called so."""
    assert minimal.line is not None
    alone = hasattr(subject.device, "place") or subject.kernel.script(minimal.problem)
    fits = minimal.line.memory not in FENCES and not is_huge(minimal.line)
    if alone and fits and device_is_alive(subject.device):
        yield standalone(subject, minimal)
    if minimal.line.recipe:
        yield _through_the_suite(subject, minimal)


def _through_the_suite(subject: Subject, minimal: Fault) -> Script:
    call = f"check_alone(device, kernel, {str(minimal.line)!r})"
    if (turns := turns_for(subject, minimal)) > 1:
        call = f"for turn in range({turns}):\n    {call}"
    if minimal.status == "timeout":
        call = f"{WATCHDOG}\n{call}"
    lines = [
        *(f"# {line}" for line in heading(subject, minimal)),
        "#\n# This script exits nonzero while the fault is there.",
        *(["import faulthandler"] if minimal.status == "timeout" else []),
        "from xconform.conformance.engine.examining import check_alone",
        "from xconform.conformance.engine.run.sandbox import reopened\n",
        f"device, kernel = reopened{subject.spec.named!r}",
        call,
        'print("the fault is not there")\n',
    ]
    return Script("\n".join(lines))


def _fails_alike(subject: Subject, minimal: Fault, script: Path) -> bool:
    """In a new process, so that nothing which this one has left behind can help it."""
    error = next(iter(minimal.shows), "") if minimal.effect == ERROR else "AssertionError"
    seconds = _HANGING_SECONDS if minimal.status == "timeout" else _PATIENT_SECONDS
    sandbox = Sandbox.of(subject.spec.named, subject.device, subject.kernel)
    try:
        died = sandbox.run(seconds, partial(subject.note, ""), _run, script, error)
    except _Passed:
        return False
    except NoSandbox:  # as on a GPU in exclusive mode, where only this process can try it
        if minimal.fatal:
            return False
        try:
            _run(subject.device, subject.kernel, script, error)
        except _Passed:
            return False
        return True
    finally:
        sandbox.close()
    return bool(died) == minimal.fatal


class _Passed(NotRun):
    """The script ran to its end, or failed in another way than the kernel had."""


def _run(device: Device, kernel: Kernel, script: Path, error: str) -> None:
    """Returns only if the script raises an exception of that name."""
    try:
        with redirect_stdout(io.StringIO()):
            runpy.run_path(str(script), run_name="__main__")
    except (Exception, SystemExit) as raised:
        if not device_is_alive(device):
            raise DeviceLost(describe(raised)) from raised
        if error in (kind.__name__ for kind in type(raised).__mro__):
            return
    raise _Passed


def _save(folder: Path, case_id: str, script: Script) -> Path:
    """No file is overwritten: one that differs, as after a user's edit, keeps its name."""
    folder.mkdir(parents=True, exist_ok=True)
    stem, arrays = re.sub(r"\W+", "_", case_id)[:120], script.stored
    if stored := b"".join(array.tobytes() for array in arrays.values()):
        stem += f"_{hashlib.sha256(stored).hexdigest()[:8]}"
    for number in count(1):
        path = folder / (f"{stem}_{number}.py" if number > 1 else f"{stem}.py")
        try:
            with path.open("xb") as file:
                file.write(script.text.encode())
        except FileExistsError:
            if path.read_bytes() != script.text.encode():
                continue
        break
    if arrays and not path.with_suffix(".npz").exists():
        np.savez_compressed(path.with_suffix(".npz"), **arrays)  # type: ignore[arg-type]
    return path
