"""Checks a kernel that compiles, one graph after another."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan.graphs import leaders
from xconform.conformance.engine.plan.planner import Slice
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.space.axes import HistoryKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Failure, Unsupported
from xconform.kernels import Problem

# For each graph. A GPU checks what it has compiled far faster than it compiles.
_SHARES, _SHARES_ON_DEVICE = 3, 12
_OF_A_VARIANT = 0.3  # of those


def check_graphs(
    case: Case, slices: Sequence[Slice], count: int, share: float = 1, plain: bool = False
) -> None:
    """So many graphs, with options from the whole space unless they are to stay `plain`."""
    planner = case.planner()
    planner.options = {} if plain else None
    for leader in list(leaders(planner, slices, count)):
        check_graph(case, leader, share)


def check_graph(case: Case, leader: Line, share: float = 1) -> None:
    if case.attempt(leader) and case.pace.dynamic:
        if type(leader.product) is Problem:
            variant = case.fit.variants(leader)[0]
            fresh = replace(leader, history=HistoryKind.FRESH, variant=variant)
            case.attempt(fresh, partial(_has_eager_strides, variant))
        shares = _SHARES_ON_DEVICE if case.subject.screens_on_device else _SHARES
        case.follow(leader, share * shares * case.settings.effort)


def check_variants(case: Case, chosen: Callable[[Slice], bool]) -> bool:
    """The kernel's compiled variants that are `chosen` by their needs. Says whether any applied."""
    variants = case.kernel.compiled_variants(case.fit.operation.operation, case.dtype)
    count = 3 if case.settings.level == "full" else 1
    for name, needs in ((name, needs) for name, needs in variants.items() if chosen(needs)):
        part, before = {**needs, "variant": name}, len(case.ledger.lines)
        if "history" in part:
            part["history"] = HistoryKind(part["history"])
        try:
            check_graphs(case, [part], count, _OF_A_VARIANT, plain=True)
            case.measurements[name] = f"{len(case.ledger.lines) - before} problems"
        except Unsupported as reason:
            del case.ledger.lines[before:]
            case.measurements[name] = f"not applied: {reason}"
    return bool(case.ledger.lines)


def _has_eager_strides(variant: str, case: Case, problem: Any, rng: Generator) -> None:
    """Code that takes a view of the result counts on them."""
    library, strides = case.device.kernels()[0], []
    if library.refuses(problem) or any(
        bug.covers(problem) for bug in case.ledger.examiner.fatal_bugs
    ):
        return
    for kernel, own in ((case.kernel, variant), (library, "")):
        staged = Staged(case.device, problem, problem.whole_numbers(rng, case.fit.arithmetic), own)
        staged.launch(kernel)
        case.device.synchronize()
        result = staged.call.result
        strides.append(result and result.size and result.strides_as(len(result.shape)))
    if all(strides) and strides[0] != strides[1]:
        told = f"the result has the strides {strides[0]}, and in eager mode {strides[1]}"
        raise Failure(told, shows=["other strides"])
