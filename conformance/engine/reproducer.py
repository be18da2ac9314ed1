"""Writes a GEMM failure as a script that needs only torch, NumPy and the kernel."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count
from math import ceil
from pathlib import Path

import jinja2
import numpy as np

from xconform.conformance.engine.case import Finding
from xconform.conformance.engine.evidence import Evidence, Witness
from xconform.conformance.engine.judging import Outcome
from xconform.conformance.engine.staging import Staged
from xconform.conformance.harness.options import Options, portable
from xconform.devices.files import names_file
from xconform.kernels import Problem

_TEMPLATE = Path(__file__).with_name("reproducer.py.jinja")
_SECONDS, _MOST_TURNS = 1.0, 500  # for repeating a call that fails only sometimes


def write_reproducer(outcome: Outcome, options: Options) -> None:
    """Adds the script's path to the message, if the failure is of one product on a torch device."""
    case, finding = outcome.case, outcome.finding
    if case.requirement.chapter not in ("gemm", "tolerance") or not hasattr(case.device, "place"):
        return
    if outcome.fatal or not (finding and finding.staged and finding.error):
        return
    try:
        script, evidence = _script(outcome, finding, options)
        path = _save(options.reproducers, case.spec.id, script, evidence)
        told = f"{path}{', with its .npz' if evidence.stored else ''}"
    except Exception as error:  # the verdict matters more than its script
        told = f"none could be written: {error}"
    outcome.record.message += f"\n  reproducer: {told}"


def _script(outcome: Outcome, finding: Finding, options: Options) -> tuple[str, Evidence]:
    # Only a torch device gets here, and others never import torch.
    from xconform.devices.pytorch.device import TorchDevice
    from xconform.devices.pytorch.kernel import TORCH_DTYPES
    from xconform.devices.pytorch.source import source_of
    from xconform.devices.pytorch.user.function import UserFunction

    case, staged = outcome.case, finding.staged
    device, kernel = case.device, case.kernel
    assert isinstance(device, TorchDevice)
    assert staged is not None
    assert finding.error is not None
    problem = staged.problem
    stateful = case.requirement.id.startswith("gemm.state.")
    stateful &= staged.call.b.buffer is not staged.call.a.buffer
    stateful |= finding.flaky
    evidence = Witness(kernel, staged, finding.error).evidence(stateful)
    source = source_of(device, kernel, problem, _named(outcome, options))
    allocates = isinstance(kernel, UserFunction)
    dtypes = {name: TORCH_DTYPES[problem.dtype_of(name)] for name in problem.layouts}
    operands = list(_operands(staged, evidence, dtypes, source.takes_out))
    template = jinja2.Template(
        _TEMPLATE.read_text(), trim_blocks=True, keep_trailing_newline=True, autoescape=False
    )
    script = template.render(
        message=_printable(portable(outcome.record.message)),
        seen=" ".join(_printable(f"{device.facts.name}, torch {device.facts.versions['torch']}")),
        place=str(device.place),
        problem=problem,
        out_dtype=dtypes["out"],
        source=source,
        evidence=evidence,
        data=" ".join([*evidence.inputs.values(), evidence.allowed or ""]),
        operands=operands,
        guarded=sum("guarded(" in line for line in operands),
        guard=staged.call.out.offset,
        formula=partial(_formula, problem),
        abs=abs,
        allocates=allocates,
        stateful=stateful and problem.flops,
        earlier=finding.problem if allocates and finding.problem != problem else None,
        turns=min(ceil(_SECONDS / kernel.pace(problem.dtype).seconds(problem)), _MOST_TURNS),
    )
    return script, evidence


def _printable(text: str) -> list[str]:
    """Lines that stay comments, whatever a kernel put in its error."""
    return ["".join(filter(str.isprintable, line)) for line in text.splitlines()]


def _named(outcome: Outcome, options: Options) -> tuple[str, str]:
    """What opens the case's device and kernel again, from any folder."""
    device, kernel = outcome.case.device, outcome.case.kernel
    plugins = [t for t in options.devices if f":{type(device).__name__}".lower() in t.lower()]
    files = [t for t in options.kernels if names_file(t) and t.endswith(kernel.name)]
    return (
        str(Path(os.path.expanduser(plugins[0])).absolute()) if plugins else str(device.place),  # type: ignore[attr-defined]
        str(Path(os.path.expanduser(files[0])).absolute()) if files else kernel.name,
    )


def _operands(
    staged: Staged, evidence: Evidence, dtypes: Mapping[str, object], out: bool
) -> Iterator[str]:
    problem, call = staged.problem, staged.call
    inplace = problem.output == "inplace"
    for name in problem.layouts:
        view = getattr(call, name)
        if name == "b" and view.buffer is call.a.buffer:
            yield f"b = a.as_strided({view.shape}, {view.strides})"
        elif not ((name == "c" and inplace) or (name == "out" and not out)):
            dirt = "127" if view.dtype.is_integer else "np.nan"
            given = "c" if name == "out" and inplace else name
            values = evidence.inputs.get(given, f"np.full({view.shape}, {dirt})")
            around = ", 3" if name == "out" else ", 127" if view.dtype.is_integer else ""
            where = f"{dtypes[name]}, {view.strides}, {view.offset}{around}"
            yield f'{name} = guarded("{name}", {values}, {where})'
    if inplace:
        yield "c = out"


def _formula(problem: Problem, read: str, scalar: Callable[[float], float] = float) -> str:
    """The result in NumPy, with each operand put through the format `read`."""
    text = f"{read.format('a')} @ {read.format('b')}"
    if problem.alpha != 1:
        text = f"{scalar(problem.alpha)} * ({text})"
    if problem.scale_a:
        text = f"({text}) * {read.format('scale_a')} * {read.format('scale_b')}"
    if problem.beta:
        text += f" + {scalar(problem.beta)} * {read.format('c')}"
    return f"({text}) * {read.format('scale_out')}" if problem.scale_out else text


def _save(folder: Path, case_id: str, script: str, evidence: Evidence) -> Path:
    """No file is overwritten: one that differs, as after a user's edit, keeps its name."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = re.sub(r"\W+", "_", case_id)[:120]
    if evidence.stored:
        stem += (
            "_"
            + hashlib.sha256(
                b"".join(map(np.ndarray.tobytes, evidence.stored.values()))
            ).hexdigest()[:8]
        )
    for number in count(1):
        path = folder / f"{stem}{f'_{number}' * (number > 1)}.py"
        try:
            with path.open("xb") as file:
                file.write(script.encode())
        except FileExistsError:
            if path.read_bytes() != script.encode():
                continue
        break
    if evidence.stored and not path.with_suffix(".npz").exists():
        np.savez_compressed(path.with_suffix(".npz"), **evidence.stored)  # type: ignore[arg-type]
    return path
