"""A quick look at problems with picked rows, on the device's workbench.

Operands are gathered and results compared on the device where it can, with no wait between
launches. Whatever it flags is checked again by `checking`, and if it then passes, it is reported as
intermittent.
"""

import traceback
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xconform.conformance.engine.judge.values import Sample, sample_of, with_nan
from xconform.conformance.engine.run.histories import steps_of
from xconform.conformance.engine.run.staging import workbench_of
from xconform.conformance.engine.space.axes import HistoryKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.subject import Subject
from xconform.conformance.engine.verdicts import Failure, Unsupported
from xconform.devices.workbench import Workbench
from xconform.kernels import View
from xconform.kernels.operation import OUTPUT


class Screened(NamedTuple):
    line: Line
    wrong: bool
    error: BaseException | None
    kernels: set[str]
    """The names of the library's kernels that ran, if they were traced."""

    @property
    def raised(self) -> bool:
        return self.error is not None


def screen(
    subject: Subject, lines: Iterable[Line], announce: Callable[[Line], None], trace: bool
) -> list[Screened]:
    """`announce` is told of each line before it is launched."""
    bench, names = workbench_of(subject.device), list[set[str]]()
    launched: list[tuple[Line, list[Any], BaseException | None]] = []
    with bench.tracing(names) if trace else nullcontext(lambda: None) as mark:
        for line in lines:
            announce(line)
            mark()
            try:
                launched.append((line, _launch(subject, bench, line), None))
            except (Exception, SystemExit) as error:  # perhaps one that the launch before left
                traceback.clear_frames(error.__traceback__)  # they hold device memory
                launched.append((line, [], error))
    answers = iter(bench.answers([x for _, pending, _ in launched for x in pending]))
    if len(names) != len(launched):
        names = [set() for _ in launched]
    return [
        Screened(line, any([next(answers) for _ in pending]), error, kernels)  # noqa: C419
        for (line, pending, error), kernels in zip(launched, names, strict=True)
    ]


def _launch(subject: Subject, bench: Workbench, line: Line) -> list[Any]:
    """The pending comparison of each of its calls."""
    pending = []
    for step in steps_of(line, subject.fit):
        if not (sample := sample_of(subject, step.line)):
            continue  # a neighbour that cannot be picked
        picks, inputs, expected = sample
        product, variants = step.line.product, subject.fit.variants(step.line)
        inputs = with_nan(picks.small, inputs) if step.on_nan else inputs
        call = bench.stage(product, picks, inputs)
        subject.launches += not step.on_nan
        subject.count_variants(variants)
        for turn, variant in enumerate(variants):
            if turn:
                call = bench.restage(call, picks, inputs)
            call.variant = variant
            subject.kernel.launch(call)
            if not step.on_nan:
                result = call.result or call.out
                pending.append(bench.compare(result, picks, expected.right, expected.allowed))
                if call.result is None:
                    pending.append(bench.overran(call.out))
    return pending


def check_huge(subject: Subject, line: Line) -> None:
    """For a problem too large to hold on the host as well. Raises `Failure` if it is wrong."""
    bench, sample = workbench_of(subject.device), sample_of(subject, line)
    assert sample is not None
    if line.history is not HistoryKind.FRESH:
        raise Unsupported("a problem of this size is checked in one call, with no history")
    call = bench.stage(line.product, sample.picks, sample.inputs)
    subject.launches += 1
    call.variant = subject.fit.variants(line)[0]
    subject.kernel.launch(call)
    result = call.result or call.out
    whole = [range(side) for side in line.product.out.shape]
    if (result.shape, result.dtype) != (line.product.out.shape, line.product.out_dtype):
        raise Failure(f"the result is {result.dtype} of shape {result.shape}")
    if not _is_wrong(bench, result, sample, whole):
        return
    for axis in range(len(whole)):
        while len(part := whole[axis]) > 1:
            whole[axis] = part[: len(part) // 2]
            if not _is_wrong(bench, result, sample, whole):
                whole[axis] = part[len(part) // 2 :]
    raise Failure(f"out{[part[0] for part in whole]} is the first wrong element")


def _is_wrong(bench: Workbench, result: View, sample: Sample, part: list[range]) -> bool:
    """Whether any element in those ranges of the output is."""
    picks = tuple(
        np.arange(own.start, own.stop) if pick is None else pick[own.start : own.stop]
        for pick, own in zip(sample.picks.picks[OUTPUT], part, strict=True)
    )
    start = sum(own.start * stride for own, stride in zip(part, result.strides, strict=True))
    view = replace(result, shape=tuple(map(len, part)), offset=result.offset + start)
    picked = replace(sample.picks, picks={OUTPUT: picks})
    pending = bench.compare(view, picked, sample.expected.right, sample.expected.allowed)
    return bench.answers([pending])[0]
