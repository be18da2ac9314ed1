"""Writes a failure as a program that needs only NumPy and the backend."""

import ast
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil
from pathlib import Path
from textwrap import indent
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from xconform.conformance.engine.examining import turns_to_crash
from xconform.conformance.engine.explain.evidence import Evidence, Simplifier
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.judge.values import data_of, with_nan
from xconform.conformance.engine.run.histories import Step, steps_of
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.space.axes import HistoryKind
from xconform.conformance.engine.subject import Subject
from xconform.conformance.engine.verdicts import Failure, portable
from xconform.kernels.dtypes import Array, widen
from xconform.kernels.operation import OUTPUT
from xconform.reports.model.effects import IMPRECISE, WRONG

WATCHDOG = "faulthandler.dump_traceback_later(60, exit=True)"
"""The line with which the script of a hang gives up."""
_TEMPLATE = Path(__file__).with_name("script.py.jinja")
_SECONDS, _MOST_TURNS = 2.0, 500  # for repeating a call that fails only sometimes
_FEWEST_TURNS = 16


class Script(NamedTuple):
    text: str
    stored: Mapping[str, Array] = {}
    """Arrays too large for the text, which it reads from a file beside it."""


class _Call(NamedTuple):
    step: Step
    staged: Staged
    evidence: Evidence


def heading(subject: Subject, minimal: Fault) -> list[str]:
    told = f"[{' '.join(subject.spec.parts)}] {minimal.line}\n{indent(minimal.message, '  ')}"
    return _printable(portable(told))


def turns_for(subject: Subject, minimal: Fault) -> int:
    """How often a script has to try, for a fault that strikes only sometimes, or late."""
    assert minimal.line is not None
    if not minimal.flaky:
        return turns_to_crash(subject, minimal.line) if minimal.status == "crash" else 1
    seconds = subject.kernel.pace(subject.dtype).seconds(minimal.problem)
    return min(max(ceil(_SECONDS / seconds), _FEWEST_TURNS), _MOST_TURNS)


def standalone(subject: Subject, minimal: Fault) -> Script:
    import jinja2

    assert minimal.line is not None
    device, history, turns = subject.device, minimal.line.history, turns_for(subject, minimal)
    if history is HistoryKind.REPEATED:
        turns = max(turns, len(steps_of(minimal.line, subject.fit)))
    is_single = history in (HistoryKind.FRESH, HistoryKind.REPEATED)
    calls = [_only_call(subject, minimal, turns > 1)] if is_single else _calls(subject, minimal)
    own = subject.kernel.script(minimal.problem)
    parts = [_source_of(subject, call, minimal, reuse=is_single and turns > 1) for call in calls]
    # What an earlier call has set up stays, since loading the kernel again would clear its state.
    in_force = parts[0].source.setup
    for part in parts:
        part.setup = [line for line in part.source.setup if line not in in_force]
        in_force = part.source.setup
    versions = device.facts.versions
    packages = ", ".join(f"{name} {versions[name]}" for name in (versions if own else ["torch"]))
    stored = {name: x for call in calls for name, x in call.evidence.stored.items()}
    template = jinja2.Template(
        _TEMPLATE.read_text(), trim_blocks=True, keep_trailing_newline=True, autoescape=False
    )
    text = template.render(
        message=heading(subject, minimal),
        watchdog=WATCHDOG if minimal.status == "timeout" else "",
        seen=" ".join(_printable(f"{device.facts.name}, {packages}")),
        place=getattr(device, "place", None),
        torch=not own,
        calls=parts,
        data=" ".join(x for part in parts for x in (*part.operands, part.evidence.allowed or "")),
        stored=bool(stored),
        guard=calls[-1].staged.views[OUTPUT].offset,
        helpers=[_plain_source(x) for x in minimal.problem.helpers],
        allocates=parts[0].allocates,
        queued=history is HistoryKind.QUEUED,
        turns=turns,
        kept=sum("guarded(" in line for line in parts[0].operands) if is_single else 0,
    )
    return Script(text, stored)


def _only_call(subject: Subject, minimal: Fault, repeated: bool) -> _Call:
    assert minimal.line is not None
    step, staged, error = Step(minimal.line), minimal.staged, minimal.error
    if not staged:
        inputs = data_of(subject, minimal.line).inputs
        staged = Staged(subject.device, minimal.problem, inputs, minimal.variant)
        error = _demand(subject, minimal, step, staged)
    simplifier = Simplifier(subject.kernel, staged, error)
    return _Call(step, staged, simplifier.evidence(repeated or minimal.fatal))


def _calls(subject: Subject, minimal: Fault) -> list[_Call]:
    """Those of its history, on the very data that they had."""
    assert minimal.line is not None
    staged_steps = []
    for step in steps_of(minimal.line, subject.fit):
        product, inputs = step.line.product, data_of(subject, step.line).inputs
        inputs = with_nan(product, inputs) if step.on_nan else inputs
        staged_steps.append((step, Staged(subject.device, product, inputs, minimal.variant)))
    # On the same buffers, the check goes on to change single elements.
    if step.same_buffers and minimal.staged:
        held = minimal.staged.held
        if not any(_same_inputs(held, staged.held) for _, staged in staged_steps):
            staged_steps.append((step, minimal.staged.with_values(held)))
    calls = []
    for number, (step, staged) in enumerate(staged_steps, 1):
        simplifier = Simplifier(subject.kernel, staged, _demand(subject, minimal, step, staged))
        calls.append(_Call(step, staged, simplifier.unchanged(f"_{number}", len(staged_steps))))
    return calls


def _same_inputs(one: Mapping[str, Array], other: Mapping[str, Array]) -> bool:
    return all(np.array_equal(widen(one[x]), widen(other[x]), equal_nan=True) for x in one)


def _demand(subject: Subject, minimal: Fault, step: Step, staged: Staged) -> Failure | None:
    """What the result of a call must be, if the fault is one of results."""
    if step.on_nan or minimal.effect not in (WRONG, IMPRECISE):
        return None
    expected = data_of(subject, step.line).expect(staged.held)
    return Failure("", widen(expected.right), expected.allowed)


def _source_of(subject: Subject, call: _Call, minimal: Fault, reuse: bool) -> SimpleNamespace:
    """All that the template needs of one call."""
    problem: Any = call.staged.problem
    source: Any
    dtypes: dict[str, object]
    if own := subject.kernel.script(problem):
        text = f"product({', '.join(f'{name}={name}' for name in problem.operands)}) or out"
        source, allocates = SimpleNamespace(setup=[own], call=text, takes_out=True), False
        dtypes = {name: f'"{problem.dtype_of(name).numpy}"' for name in problem.layouts}
    else:
        source, allocates, dtypes = _through_torch(subject, problem, minimal.variant)
    shared = "restrided({}, {}, {})" if own else "{}.as_strided({}, {})"
    reuse = reuse or call.step.same_buffers
    return SimpleNamespace(
        title=replace(call.step.line, data=0),
        same_buffers=call.step.same_buffers,
        problem=problem,
        source=source,
        allocates=allocates,
        evidence=call.evidence,
        out_dtype=dtypes[OUTPUT],
        operands=list(_operands(call, dtypes, source.takes_out, shared, reuse)),
    )


def _through_torch(
    subject: Subject, problem: Any, variant: str
) -> tuple[Any, bool, dict[str, object]]:
    """The call, whether it allocates its result, and the type of each operand."""
    # Only a torch device gets here, and others never import torch.
    from xconform.devices.pytorch.source import script_source
    from xconform.devices.pytorch.tensors import TORCH_DTYPES
    from xconform.devices.pytorch.user.function import UserFunction
    from xconform.devices.torch_device import TorchDevice

    assert isinstance(subject.device, TorchDevice)
    assert subject.spec.named is not None
    source = script_source(subject.device, subject.kernel, problem, subject.spec.named, variant)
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
    call: _Call, dtypes: Mapping[str, object], out: bool, shared: str, reuse: bool
) -> Iterator[str]:
    operands, owners = call.staged.problem.operands, dict[int, str]()
    held = next((name for name, operand in operands.items() if operand.in_output), None)
    for name, operand in operands.items():
        if operand.in_output or (name == OUTPUT and not out):
            continue
        view = getattr(call.staged.call, name)
        if (owner := owners.setdefault(id(view.buffer), name)) != name:
            yield f"{name} = {shared.format(owner, view.shape, view.strides)}"
            continue
        dirt = f"np.full({view.shape}, {'127' if view.dtype.is_integer else 'np.nan'})"
        values = call.evidence.inputs.get(held if name == OUTPUT and held else name, dirt)
        around = ", 3" if name == OUTPUT else ", 127" if view.dtype.is_integer else ""
        where = f"{dtypes[name]}, {view.strides}, {view.offset}{around}"
        yield f'{name} = guarded("{name}", {values}, {where}{", reuse=True" if reuse else ""})'
    if held:
        yield f"{held} = {OUTPUT}"
