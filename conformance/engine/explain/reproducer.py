"""Writes a GEMM failure as a script that needs only NumPy and the backend."""

import ast
import hashlib
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from math import ceil
from pathlib import Path
from textwrap import indent
from types import SimpleNamespace
from typing import Any

import numpy as np

from xconform.conformance.engine.causes import Cause
from xconform.conformance.engine.explain.evidence import Evidence, Simplifier
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.judge.values import data_of
from xconform.conformance.engine.plan.prices import is_huge
from xconform.conformance.engine.run.room import device_is_alive
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.space.axes import FENCES, HistoryKind
from xconform.conformance.engine.subject import Subject
from xconform.conformance.engine.verdicts import portable
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import OUTPUT
from xconform.reports.model.effects import SLOW

_TEMPLATE = Path(__file__).with_name("reproducer.py.jinja")
_HANG_SECONDS = 60
_SECONDS, _MOST_TURNS = 1.0, 500  # for repeating a call that fails only sometimes


def write_reproducers(subject: Subject, causes: Sequence[Cause], folder: Path) -> Path | str | None:
    """Give each cause its script. Returns that of the first."""
    for cause in causes:
        try:
            cause.reproducer = cause.reproducer or _write(subject, cause.proof, folder)
        except Exception as error:  # the verdict matters more than its script
            cause.reproducer = f"none could be written: {error}"
        cause.proof = replace(cause.proof, staged=None, error=None)  # they hold device memory
    return causes[0].reproducer if causes else None


def _write(subject: Subject, proof: Fault, folder: Path) -> Path | None:
    if not (proof.line and subject.spec.named) or proof.effect == SLOW or proof.check:
        return None
    alone = hasattr(subject.device, "place") or subject.kernel.script(proof.problem)
    if not alone or proof.line.memory in FENCES or is_huge(proof.line):
        return (
            _save(folder, subject.spec.id, _replay(subject, proof), {})
            if proof.line.recipe
            else None
        )
    if not proof.staged:
        if not device_is_alive(subject.device):
            return None
        values = data_of(subject, proof.line).inputs
        proof = replace(proof, staged=Staged(subject.device, proof.problem, values))
    script, evidence = _script(subject, proof, subject.spec.named)
    return _save(folder, subject.spec.id, script, evidence.stored)


def _heading(subject: Subject, proof: Fault) -> list[str]:
    told = f"[{' '.join(subject.spec.parts)}] {proof.line}\n{indent(proof.message, '  ')}"
    return _printable(portable(told))


def _replay(subject: Subject, proof: Fault) -> str:
    """A kernel that is not torch's and has no script can be called only through the suite."""
    lines = [
        *(f"# {line}" for line in _heading(subject, proof)),
        "#\n# This script exits nonzero while the fault is there.",
        "import faulthandler",
        "from xconform.conformance.engine.examining import check_alone",
        "from xconform.conformance.engine.run.sandbox import reopened\n",
        f"faulthandler.dump_traceback_later({_HANG_SECONDS}, exit=True)",
        f"check_alone(*reopened{subject.spec.named!r}, {str(proof.line)!r})",
        'print("the fault is not there")\n',
    ]
    return "\n".join(lines)


def _script(subject: Subject, proof: Fault, named: tuple[str, str]) -> tuple[str, Evidence]:
    import jinja2

    device, kernel, staged = subject.device, subject.kernel, proof.staged
    assert staged is not None
    problem: Any = staged.problem
    stateful = proof.flaky or bool(proof.line and proof.line.history is not HistoryKind.FRESH)
    evidence = Simplifier(kernel, staged, proof.error).evidence(stateful or proof.fatal)
    source: Any
    dtypes: dict[str, object]
    if own := kernel.script(problem):
        call = f"product({', '.join(f'{name}={name}' for name in problem.operands)}) or out"
        source, allocates = SimpleNamespace(setup=[own], call=call, takes_out=True), False
        dtypes = {name: f'"{problem.dtype_of(name).numpy}"' for name in problem.layouts}
    else:
        source, allocates, dtypes = _through_torch(subject, problem, named)
    versions = device.facts.versions
    packages = ", ".join(f"{name} {versions[name]}" for name in (versions if own else ["torch"]))
    shared = "restrided({}, {}, {})" if own else "{}.as_strided({}, {})"
    operands = list(_operands(staged, evidence, dtypes, source.takes_out, shared))
    template = jinja2.Template(
        _TEMPLATE.read_text(), trim_blocks=True, keep_trailing_newline=True, autoescape=False
    )
    script = template.render(
        message=_heading(subject, proof),
        patience=_HANG_SECONDS * (proof.status == "timeout"),
        seen=" ".join(_printable(f"{device.facts.name}, {packages}")),
        place=getattr(device, "place", None),
        torch=not own,
        problem=problem,
        out_dtype=dtypes[OUTPUT],
        source=source,
        evidence=evidence,
        data=" ".join([*evidence.inputs.values(), evidence.allowed or ""]),
        operands=operands,
        guarded=sum("guarded(" in line for line in operands),
        guard=staged.views[OUTPUT].offset,
        formula=problem.formula,
        helpers=[_plain_source(x) for x in problem.helpers if evidence.allowed],
        allocates=allocates,
        stateful=stateful and problem.flops,
        earlier=proof.problem if allocates and proof.problem != problem else None,
        turns=min(ceil(_SECONDS / kernel.pace(problem.dtype).seconds(problem)), _MOST_TURNS),
    )
    return script, evidence


def _through_torch(
    subject: Subject, problem: Any, named: tuple[str, str]
) -> tuple[Any, bool, dict[str, object]]:
    """The call, whether it allocates its result, and the type of each operand."""
    # Only a torch device gets here, and others never import torch.
    from xconform.devices.pytorch.source import script_source
    from xconform.devices.pytorch.tensors import TORCH_DTYPES
    from xconform.devices.pytorch.user.function import UserFunction
    from xconform.devices.torch_device import TorchDevice

    assert isinstance(subject.device, TorchDevice)
    source = script_source(subject.device, subject.kernel, problem, named)
    dtypes = {name: TORCH_DTYPES[problem.dtype_of(name)] for name in problem.layouts}
    return source, isinstance(subject.kernel, UserFunction), {**dtypes}


def _plain_source(function: Any) -> str:
    """Without its annotations, whose names the script does not have."""
    tree: Any = ast.parse(inspect.getsource(function)).body[0]
    for node in (tree, *tree.args.args):
        node.returns = node.annotation = None
    return ast.unparse(tree) + "\n"


def _printable(text: str) -> list[str]:
    """Lines that stay comments, whatever a kernel put in its error."""
    return ["".join(filter(str.isprintable, line)) for line in text.splitlines()]


def _operands(
    staged: Staged, evidence: Evidence, dtypes: Mapping[str, object], out: bool, shared: str
) -> Iterator[str]:
    operands, owners = staged.problem.operands, dict[int, str]()
    held = next((name for name, operand in operands.items() if operand.in_output), None)
    for name, operand in operands.items():
        if operand.in_output or (name == OUTPUT and not out):
            continue
        view = getattr(staged.call, name)
        if (owner := owners.setdefault(id(view.buffer), name)) != name:
            yield f"{name} = {shared.format(owner, view.shape, view.strides)}"
            continue
        dirt = f"np.full({view.shape}, {'127' if view.dtype.is_integer else 'np.nan'})"
        values = evidence.inputs.get(held if name == OUTPUT and held else name, dirt)
        around = ", 3" if name == OUTPUT else ", 127" if view.dtype.is_integer else ""
        where = f"{dtypes[name]}, {view.strides}, {view.offset}{around}"
        yield f'{name} = guarded("{name}", {values}, {where})'
    if held:
        yield f"{held} = {OUTPUT}"


def _save(folder: Path, case_id: str, script: str, arrays: Mapping[str, Array]) -> Path:
    """No file is overwritten: one that differs, as after a user's edit, keeps its name."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = re.sub(r"\W+", "_", case_id)[:120]
    if stored := b"".join(array.tobytes() for array in arrays.values()):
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
    if arrays and not path.with_suffix(".npz").exists():
        np.savez_compressed(path.with_suffix(".npz"), **arrays)  # type: ignore[arg-type]
    return path
