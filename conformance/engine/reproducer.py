"""Writes a GEMM failure as a script that needs only torch, NumPy and the kernel."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from itertools import count
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from xconform.conformance.engine.evidence import Evidence, Witness
from xconform.conformance.engine.judge import Finding
from xconform.conformance.engine.outcome import Outcome
from xconform.conformance.engine.staging import Staged
from xconform.conformance.engine.verdicts import portable
from xconform.kernels.operation import OUTPUT

_TEMPLATE = Path(__file__).with_name("reproducer.py.jinja")
_SECONDS, _MOST_TURNS = 1.0, 500  # for repeating a call that fails only sometimes


def write_reproducer(outcome: Outcome, folder: Path, named: tuple[str, str]) -> None:
    """Adds the script's path to the message, if the failure is of one product on a torch device.

    `named` is what opens the device and the kernel again.
    """
    case, finding = outcome.case, outcome.finding
    if case.requirement.chapter not in ("gemm", "tolerance") or not hasattr(case.device, "place"):
        return
    if outcome.fatal or not (finding and finding.staged and finding.error):
        return
    try:
        script, evidence = _script(outcome, finding, named)
        path = _save(folder, case.spec.id, script, evidence)
        told = f"{path}{', with its .npz' if evidence.stored else ''}"
    except Exception as error:  # the verdict matters more than its script
        told = f"none could be written: {error}"
    outcome.message += f"\n  reproducer: {told}"


def _script(outcome: Outcome, finding: Finding, named: tuple[str, str]) -> tuple[str, Evidence]:
    import jinja2

    # Only a torch device gets here, and others never import torch.
    from xconform.devices.pytorch.device import TorchDevice
    from xconform.devices.pytorch.source import source_of
    from xconform.devices.pytorch.tensors import TORCH_DTYPES
    from xconform.devices.pytorch.user.function import UserFunction

    case, staged = outcome.case, finding.staged
    device, kernel = case.device, case.kernel
    assert isinstance(device, TorchDevice)
    assert staged is not None
    assert finding.error is not None
    problem: Any = staged.problem
    stateful = case.requirement.id.startswith("gemm.state.")
    views = [getattr(staged.call, name) for name, x in problem.operands.items() if x.along]
    stateful = finding.flaky or (stateful and views[0].buffer is not views[1].buffer)
    evidence = Witness(kernel, staged, finding.error).evidence(stateful)
    source = source_of(device, kernel, problem, named)
    allocates = isinstance(kernel, UserFunction)
    dtypes = {name: TORCH_DTYPES[problem.dtype_of(name)] for name in problem.layouts}
    operands = list(_operands(staged, evidence, dtypes, source.takes_out))
    template = jinja2.Template(
        _TEMPLATE.read_text(), trim_blocks=True, keep_trailing_newline=True, autoescape=False
    )
    script = template.render(
        message=_printable(portable(outcome.message)),
        seen=" ".join(_printable(f"{device.facts.name}, torch {device.facts.versions['torch']}")),
        place=str(device.place),
        problem=problem,
        out_dtype=dtypes[OUTPUT],
        source=source,
        evidence=evidence,
        data=" ".join([*evidence.inputs.values(), evidence.allowed or ""]),
        operands=operands,
        guarded=sum("guarded(" in line for line in operands),
        guard=staged.views[OUTPUT].offset,
        formula=problem.formula,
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


def _operands(
    staged: Staged, evidence: Evidence, dtypes: Mapping[str, object], out: bool
) -> Iterator[str]:
    operands, owners = staged.problem.operands, dict[int, str]()
    held = next((name for name, operand in operands.items() if operand.in_output), None)
    for name, operand in operands.items():
        if operand.in_output or (name == OUTPUT and not out):
            continue
        view = getattr(staged.call, name)
        if (owner := owners.setdefault(id(view.buffer), name)) != name:
            yield f"{name} = {owner}.as_strided({view.shape}, {view.strides})"
            continue
        dirt = f"np.full({view.shape}, {'127' if view.dtype.is_integer else 'np.nan'})"
        values = evidence.inputs.get(held if name == OUTPUT and held else name, dirt)
        around = ", 3" if name == OUTPUT else ", 127" if view.dtype.is_integer else ""
        where = f"{dtypes[name]}, {view.strides}, {view.offset}{around}"
        yield f'{name} = guarded("{name}", {values}, {where})'
    if held:
        yield f"{held} = {OUTPUT}"


def _save(folder: Path, case_id: str, script: str, evidence: Evidence) -> Path:
    """No file is overwritten: one that differs, as after a user's edit, keeps its name."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = re.sub(r"\W+", "_", case_id)[:120]
    if stored := b"".join(array.tobytes() for array in evidence.stored.values()):
        stem += f"_{hashlib.sha256(stored).hexdigest()[:8]}"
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
