"""The axes that every operation has beside its own: values, memory and history.

In each, the plain choice comes first, and the others follow from the simplest to the most special.
A finding names the first that still fails.
"""

from enum import StrEnum

from xconform.kernels.operation import Axes, Product
from xconform.kernels.operations.dense import Problem


class ValueKind(StrEnum):
    """What the inputs hold, which also decides how the result is judged."""

    WHOLE = "whole"
    """Small whole numbers, on which every order of summation gives the same bits."""
    ZEROS = "zeros"
    NONFINITE = "nan-and-inf"
    INT8_RANGE = "int8-range"
    RESULT_SCALE = "result-scale"
    # Probes, each of which has one right answer under the declared arithmetic.
    INPUT_BITS = "input-bits"
    ACCUMULATOR = "accumulator"
    ROUNDING = "rounding"
    # Real values, held to the derived bound.
    NORMAL = "normal"
    SAME_SIGN = "same-sign"
    CONSTANT = "constant"
    NORMWISE = "normwise"
    """Normal values, with each row also held to the bound for typical errors."""
    ROUNDED = "rounded"
    """Normal values, of whose results nearly all must be the correctly rounded ones."""
    # Magnitudes far from 1.
    OUTLIERS = "outliers"
    MIXED_SCALES = "mixed-scales"
    INPUT_RANGE = "input-range"
    RESULT_RANGE = "result-range"
    SUBNORMALS = "subnormals"


class MemoryKind(StrEnum):
    """What lies around the operands."""

    GUARDED = "guarded"
    SHARED = "shared"
    """The two factors are the same memory."""
    FENCE_AFTER = "fence-after"
    FENCE_BEFORE = "fence-before"


class HistoryKind(StrEnum):
    """The calls that come just before."""

    FRESH = "fresh"
    SAME_SIZE = "same-size"
    SAME_BUFFERS = "same-buffers"
    AFTER_NEIGHBOUR = "after-neighbour"
    AFTER_NAN = "after-nan"
    AFTER_OTHER_SCALARS = "after-other-scalars"
    """After a few calls that differ only in alpha and beta, which a compiler may bake in."""
    REPEATED = "repeated"
    QUEUED = "queued"


_KINDS = list(ValueKind)
EXACT_KINDS = _KINDS[: _KINDS.index(ValueKind.INPUT_BITS)]
"""A failure on these is a wrong answer. On any other it is a loss of precision."""
PRECISION_KINDS = _KINDS[len(EXACT_KINDS) : _KINDS.index(ValueKind.OUTLIERS)]
RANGE_KINDS = _KINDS[_KINDS.index(ValueKind.OUTLIERS) :]
FENCES = (MemoryKind.FENCE_AFTER, MemoryKind.FENCE_BEFORE)

REAL_VALUES, AFTER_OTHER_CALLS = "real values", "after other calls"
TRAITS: dict[StrEnum, str] = {
    ValueKind.ZEROS: "zeros in the inputs",
    ValueKind.NONFINITE: "NaN or Inf inputs",
    ValueKind.INT8_RANGE: "the whole int8 range",
    ValueKind.RESULT_SCALE: "a result scale other than 1",
    **dict.fromkeys(PRECISION_KINDS, REAL_VALUES),
    **dict.fromkeys(RANGE_KINDS, "very large or small values"),
    MemoryKind.SHARED: "inputs that share memory",
    HistoryKind.SAME_SIZE: "after a call of the same size",
    HistoryKind.SAME_BUFFERS: "after a call on the same buffers",
    HistoryKind.AFTER_NEIGHBOUR: "after a call that differs in one size or option",
    HistoryKind.AFTER_NAN: "after a call on NaN",
    HistoryKind.AFTER_OTHER_SCALARS: "after calls with other scalars",
    HistoryKind.REPEATED: "called many times",
    HistoryKind.QUEUED: "queued among other calls",
}
"""How findings and baselines word each choice."""


def axes_of(operation: type[Product]) -> Axes:
    """An operation's own axes. A result scale is never drawn, since libraries disagree on it."""
    if operation is Problem:
        return {**operation.axes, "result scale": (False, True)}
    return operation.axes


LAUNCHES = {
    HistoryKind.FRESH: 1,
    HistoryKind.SAME_SIZE: 2,
    HistoryKind.SAME_BUFFERS: 2,
    HistoryKind.AFTER_NEIGHBOUR: 2,
    HistoryKind.AFTER_NAN: 2,
    HistoryKind.AFTER_OTHER_SCALARS: 4,
    HistoryKind.REPEATED: 16,
    HistoryKind.QUEUED: 16,
}
"""How many calls a problem with each history makes, at most."""
