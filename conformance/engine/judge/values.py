"""The data of a line: its inputs, and what they must give."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xconform.conformance.engine.judge import exact, probes, ranges, real, special
from xconform.conformance.engine.judge.expected import TURNS, Data, Expected, Request
from xconform.conformance.engine.space.axes import EXACT_KINDS, ValueKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.meaning import PROBES, floating_factors
from xconform.conformance.engine.subject import Subject
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import OUTPUT, Product, Values
from xconform.kernels.picking import Picked, picked

_KINDS: dict[ValueKind, Callable[[Request], Data]] = {
    ValueKind.WHOLE: exact.whole,
    ValueKind.ZEROS: special.zeros,
    ValueKind.NONFINITE: special.nonfinite,
    ValueKind.INT8_RANGE: special.int8_range,
    ValueKind.RESULT_SCALE: special.result_scale,
    ValueKind.INPUT_BITS: probes.input_bits,
    ValueKind.ACCUMULATOR: probes.accumulator,
    ValueKind.ROUNDING: probes.rounding,
    ValueKind.NORMAL: real.normal,
    ValueKind.SAME_SIGN: real.same_sign,
    ValueKind.CONSTANT: real.constant,
    ValueKind.NORMWISE: real.normwise,
    ValueKind.ROUNDED: real.correctly_rounded,
    ValueKind.OUTLIERS: real.outliers,
    ValueKind.MIXED_SCALES: real.mixed_scales,
    ValueKind.INPUT_RANGE: ranges.input_range,
    ValueKind.RESULT_RANGE: ranges.result_range,
    ValueKind.SUBNORMALS: ranges.subnormals,
}


class Sample(NamedTuple):
    """The small problem from which a large one is picked."""

    picks: Picked
    inputs: Values
    """In their own types."""
    expected: Expected


def has_one_answer(kind: ValueKind) -> bool:
    """Whether a sound kernel has one right answer, so that a wrong one is worth remembering."""
    return kind in EXACT_KINDS or kind in PROBES


def data_of(subject: Subject, line: Line) -> Data:
    if not (line.picked and (sample := sample_of(subject, line))):
        rng = np.random.default_rng(line.data)
        return _KINDS[line.values](Request(subject, line.product, rng, line.data % TURNS))
    picks, inputs, small = sample
    right = picks.spread(OUTPUT, small.right)
    allowed = picks.spread(OUTPUT, np.asarray(small.allowed)) if np.any(small.allowed) else 0.0

    def verify(got: Array) -> None:
        compare = exact.assert_near if has_one_answer(line.values) else real.assert_within
        compare(got, right, allowed)

    spread = {name: picks.spread(name, values) for name, values in inputs.items()}
    return Data(spread, lambda held: Expected(right, allowed, verify))


def sample_of(subject: Subject, line: Line) -> Sample | None:
    rng = np.random.default_rng(line.data)
    if not (picks := picked(line.product, rng)):
        return None
    data = _KINDS[line.values](Request(subject, picks.small, rng, line.data % TURNS))
    inputs = in_own_types(picks.small, data.inputs)
    return Sample(picks, inputs, data.expect(inputs))


def in_own_types(product: Product, inputs: Values) -> dict[str, Array]:
    """Those that are read, rounded as uploading them would."""
    typed = {}
    for name, (layout, dtype, _, unread, *_) in product.operands.items():
        if not unread:
            values = np.asarray(inputs[name])
            if values.dtype != dtype.numpy:
                values = values.astype(np.float32) if dtype.itemsize < 4 else values
                values = values.astype(dtype.numpy)
            typed[name] = np.broadcast_to(values, layout.shape)
    return typed


def with_nan(product: Product, inputs: Values) -> dict[str, Array]:
    """`inputs`, with nothing but NaN in each factor that can hold it."""
    spoiled = {
        name: np.full(np.shape(inputs[name]), np.nan, product.dtype_of(name).numpy)
        for name in floating_factors(product)
    }
    return {**inputs, **spoiled}
