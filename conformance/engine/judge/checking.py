"""Checks one line inside guard bands: makes its calls, and judges each result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xconform.conformance.engine.judge.exact import exact_answer
from xconform.conformance.engine.judge.expected import Expected
from xconform.conformance.engine.judge.values import data_of, with_nan
from xconform.conformance.engine.run.fences import launch_at_fence
from xconform.conformance.engine.run.histories import Step, steps_of
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.space.axes import FENCES, HistoryKind, MemoryKind, ValueKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.meaning import floating_factors
from xconform.conformance.engine.subject import Subject
from xconform.conformance.engine.verdicts import during
from xconform.kernels import DType
from xconform.kernels.dtypes import widen
from xconform.kernels.numbers import nonzero

_SHARED_TERMS = 32  # in a sum of squares, which nothing cancels: so many stay exact in bf16
_CHURN = 4  # other allocations that come and go between repeats


class Launch(NamedTuple):
    staged: Staged
    expected: Expected | None
    """None where the result does not matter."""
    told: str
    variants: Sequence[str]


def check(subject: Subject, line: Line) -> None:
    """Raises `Failure` if the kernel is wrong, and whatever the kernel raises."""
    if line.memory in FENCES:
        launch_at_fence(subject.device, subject.fit, line, data_of(subject, line).inputs)
    elif line.history is HistoryKind.QUEUED:
        _queued(subject, [_staged(subject, step) for step in steps_of(line, subject.fit)])
    elif line.history is HistoryKind.REPEATED:
        _repeated(subject, line)
    else:
        _one_by_one(subject, line)


def stage(subject: Subject, line: Line) -> tuple[Staged, Expected]:
    """For a check that launches it in a way of its own."""
    staged, expected, *_ = _staged(subject, Step(line))
    assert expected is not None
    return staged, expected


def _one_by_one(subject: Subject, line: Line) -> None:
    done: list[Launch] = []
    for step in steps_of(line, subject.fit):
        launch = _staged(subject, step, done.pop().staged if step.same_buffers else None)
        _run(subject, launch)
        done.append(launch)
    # A kernel that hands out one buffer twice spoils the result that it gave before.
    for earlier in (launch for launch in done[:-1] if launch.staged.call.result is not None):
        _verify(earlier._replace(told="once the next call was made"))
    if line.history is HistoryKind.SAME_BUFFERS and line.values is ValueKind.WHOLE:
        _change_one_element(subject, done[-1], line.data)


def _change_one_element(subject: Subject, last: Launch, seed: int) -> None:
    """A cache may be keyed on a sample of the contents."""
    staged, product, rng = last.staged, last.staged.problem, np.random.default_rng(seed)
    if not subject.fit.arithmetic.keeps_activations:
        return
    for name in floating_factors(product):
        inputs = {name: values.copy() for name, values in staged.held.items()}
        place = np.unravel_index(rng.integers(inputs[name].size), inputs[name].shape)
        inputs[name][place] = -inputs[name][place]
        if product.layouts[name].span < product.layouts[name].size:
            continue  # the elements that share its memory would undo the change
        staged.fill(inputs)
        expected = exact_answer(subject.fit.arithmetic, product, staged.held)
        label = name.upper() if len(name) == 1 else name
        told = f"after an element of {label} was given new contents"
        _run(subject, last._replace(expected=expected, told=told))


def _queued(subject: Subject, queue: list[Launch]) -> None:
    for turn, launch in enumerate(queue):
        subject.launches += 1
        launch.staged.call.variant = launch.variants[turn % len(launch.variants)]
        launch.staged.launch(subject.kernel)
    subject.device.synchronize()
    for launch in queue:
        _verify(launch)


def _repeated(subject: Subject, line: Line) -> None:
    steps, rng = steps_of(line, subject.fit), np.random.default_rng(line.data)
    launch, churn = _staged(subject, steps[0]), [None] * _CHURN
    for turn, step in enumerate(steps):
        churn[turn % _CHURN] = subject.device.allocate(DType.F32, int(rng.integers(1, 100_000)))
        launch.staged.refill()
        _run(subject, launch._replace(told=step.told))


def _staged(subject: Subject, step: Step, earlier: Staged | None = None) -> Launch:
    product, data = step.line.product, data_of(subject, step.line)
    inputs = with_nan(product, data.inputs) if step.on_nan else data.inputs
    if earlier:
        earlier.fill(inputs)
    staged = earlier or Staged(subject.device, product, inputs, queued=True)
    if step.line.memory is MemoryKind.SHARED:
        _share(staged, step.line.data)
        step = step._replace(told="with the inputs in the memory of A")
    expected = None if step.on_nan else data.expect(staged.held)
    return Launch(staged, expected, step.told, subject.fit.variants(step.line))


def _share(staged: Staged, seed: int) -> None:
    """Make the second factor, and a C of the same layout, views of the first."""
    product, rng = staged.problem, np.random.default_rng(seed)
    first, second = (name for name, operand in product.operands.items() if operand.along)
    layout, dtype = product.layouts[first], product.dtype_of(first)
    values = nonzero(rng, layout, 1, DType.F32)
    values[..., rng.permutation(layout.shape[-1] - 1)[_SHARED_TERMS - 1 :]] = 0  # never the last
    staged.fill({first: values})
    view, alike = getattr(staged.call, first), product.layouts[second] == layout
    setattr(staged.call, second, replace(view, strides=product.layouts[second].strides))
    staged.held[second] = staged.held[first] if alike else staged.held[first].swapaxes(-1, -2)
    c = product.operands.get("c")
    if c and (c.layout, c.dtype) == (layout, dtype) and not (c.in_output or c.unread):
        staged.call.c, staged.held["c"] = view, widen(staged.held[first])


def _run(subject: Subject, launch: Launch) -> None:
    subject.launches += 1
    subject.count_variants(launch.variants)
    for turn, variant in enumerate(launch.variants):
        if turn:
            launch.staged.refill()
        launch.staged.call.variant = variant
        launch.staged.launch(subject.kernel)
        subject.device.synchronize()
        _verify(launch)


def _verify(launch: Launch) -> None:
    with during(launch.told):
        got = launch.staged.result()
        if launch.expected:
            launch.expected.verify(got)
