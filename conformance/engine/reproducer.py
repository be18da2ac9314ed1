"""Writes a GEMM failure as a script that needs only NumPy and the backend."""

import ast
import hashlib
import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from math import ceil
from pathlib import Path
from textwrap import indent
from types import SimpleNamespace
from typing import Any

import numpy as np

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.evidence import Evidence, Simplifier
from xconform.conformance.engine.exact import exact, whole_numbers
from xconform.conformance.engine.examining import portable_check
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.outcome import Outcome
from xconform.conformance.engine.room import answers
from xconform.conformance.engine.staging import Staged
from xconform.conformance.engine.verdicts import portable
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import OUTPUT
from xconform.reports.model.effects import SLOW

_TEMPLATE = Path(__file__).with_name("reproducer.py.jinja")
_HANG_SECONDS = 60
_SECONDS, _MOST_TURNS = 1.0, 500  # for repeating a call that fails only sometimes


def write_reproducers(outcome: Outcome, folder: Path) -> None:
    """Give each new cause of a case its script, and name the first in the case's message."""
    causes = [cause for failed in outcome.new for cause, _ in failed.verdict if not cause.bug]
    for cause in causes:
        try:
            cause.reproducer = cause.reproducer or _write(outcome.case, cause.proof, folder)
        except Exception as error:  # the verdict matters more than its script
            cause.reproducer = f"none could be written: {error}"
        cause.proof = replace(cause.proof, staged=None, error=None)  # they hold device memory
    if causes and causes[0].reproducer:
        outcome.message += f"\n  reproducer: {causes[0].reproducer}"


def _write(case: Case, proof: Fault, folder: Path) -> Path | None:
    if not (proof.problem and case.spec.named) or proof.effect == SLOW:
        return None
    alone = hasattr(case.device, "place") or case.kernel.script(proof.problem)
    if not alone or (proof.fatal and proof.check is not exact):
        script = proof.check and portable_check(proof.check) is proof.check and _replay(case, proof)
        return _save(folder, case.spec.id, script, {}) if script else None
    if proof.context and case.requirement.chapter != "gemm":
        return None
    if not proof.staged:
        if not proof.fatal or not answers(case.device):
            return None
        values = whole_numbers(case, proof.problem, np.random.default_rng(0))
        proof = replace(proof, staged=Staged(case.device, proof.problem, values))
    script, evidence = _script(case, proof, case.spec.named)
    return _save(folder, case.spec.id, script, evidence.stored)


def _heading(case: Case, proof: Fault) -> list[str]:
    told = f"[{' '.join(case.spec.parts)}] {proof.problem}\n{indent(proof.message, '  ')}"
    return _printable(portable(told))


def _replay(case: Case, proof: Fault) -> str:
    """A kernel that is not torch's and has no script can be called only through the suite."""
    problem, check = proof.problem, proof.check
    lines = [
        *(f"# {line}" for line in _heading(case, proof)),
        "#\n# This script exits nonzero while the fault is there.",
        "import faulthandler",
        "from xconform.conformance.engine.examining import check_alone",
        "from xconform.conformance.engine.sandbox import reopened",
        f"from {check.__module__} import *",
        "from xconform.kernels import DType, Layout, Problem",
        "from xconform.kernels.operations import *",
        f"from {type(problem).__module__} import *\n",
        f"faulthandler.dump_traceback_later({_HANG_SECONDS}, exit=True)",
        "problem = " + re.sub(r"<(DType\.\w+): '[\w-]+'>", r"\1", repr(problem)),
        f"check_alone(*reopened{case.spec.named!r}, problem, {getattr(check, '__name__', check)})",
        'print("the fault is not there")\n',
    ]
    return "\n".join(lines)


def _script(case: Case, proof: Fault, named: tuple[str, str]) -> tuple[str, Evidence]:
    import jinja2

    device, kernel, staged = case.device, case.kernel, proof.staged
    assert staged is not None
    problem: Any = staged.problem
    stateful = bool(proof.context) and case.requirement.id.startswith("gemm.state.")
    views = [getattr(staged.call, name) for name, x in problem.operands.items() if x.along]
    stateful = proof.flaky or (stateful and views[0].buffer is not views[1].buffer)
    evidence = Simplifier(kernel, staged, proof.error).evidence(stateful or proof.fatal)
    source: Any
    dtypes: dict[str, object]
    if own := kernel.script(problem):
        call = f"product({', '.join(f'{name}={name}' for name in problem.operands)}) or out"
        source, allocates = SimpleNamespace(setup=[own], call=call, takes_out=True), False
        dtypes = {name: f'"{problem.dtype_of(name).numpy}"' for name in problem.layouts}
    else:
        source, allocates, dtypes = _through_torch(case, problem, named)
    versions = device.facts.versions
    packages = ", ".join(f"{name} {versions[name]}" for name in (versions if own else ["torch"]))
    shared = "restrided({}, {}, {})" if own else "{}.as_strided({}, {})"
    operands = list(_operands(staged, evidence, dtypes, source.takes_out, shared))
    template = jinja2.Template(
        _TEMPLATE.read_text(), trim_blocks=True, keep_trailing_newline=True, autoescape=False
    )
    script = template.render(
        message=_heading(case, proof),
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
    case: Case, problem: Any, named: tuple[str, str]
) -> tuple[Any, bool, dict[str, object]]:
    """The call, whether it allocates its result, and the type of each operand."""
    # Only a torch device gets here, and others never import torch.
    from xconform.devices.pytorch.device import TorchDevice
    from xconform.devices.pytorch.source import script_source
    from xconform.devices.pytorch.tensors import TORCH_DTYPES
    from xconform.devices.pytorch.user.function import UserFunction

    assert isinstance(case.device, TorchDevice)
    source = script_source(case.device, case.kernel, problem, named)
    dtypes = {name: TORCH_DTYPES[problem.dtype_of(name)] for name in problem.layouts}
    return source, isinstance(case.kernel, UserFunction), {**dtypes}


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
