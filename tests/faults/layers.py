"""Each kind of fault that has been reported in routed experts and in quantised weights.

A kind takes the problem and its values, and gives the result as the faulty kernel would.
"""

from dataclasses import replace

import numpy as np

from tests.faults.families import fault
from xconform.kernels import DType


def seeing(name, change):
    """The kernel has other values of one operand."""

    def compute(problem, values):
        if name in values and values[name].size:
            values = {**values, name: change(problem, values[name])}
        return problem.reference(values)

    return compute


def after_an_idle_expert(problem, ids):
    """Experts are numbered among those that have a token."""
    used = np.unique(ids[ids >= 0])
    return np.where(ids < 0, -1, np.searchsorted(used, ids))


def past_the_capacity(problem, ids):
    """An expert takes at most nine tenths of the tokens."""
    is_full = np.array([(ids == x).sum() > 0.9 * len(ids) > 8 for x in ids[-1]])
    return np.vstack([ids[:-1], np.where(is_full, -1, ids[-1])])


def once_each(problem, ids):
    return np.where((ids == ids[:, :1]) & (np.arange(ids.shape[1]) > 0), -1, ids)


def few_tokens(problem, ids):
    """The blocks of the sort are sized by the tokens, and not by the experts."""
    return np.where(ids >= 8 * ids.size, -1, ids) if problem.experts > 32 else ids


def of_the_first_expert(problem, table):
    return np.broadcast_to(table[:1], table.shape)


def flushed(problem, scales):
    return np.where(np.abs(scales) < 2.0**-14, 0, scales)


def hidden_size(problem, a):
    return a * (np.arange(problem.k) < 2048)


def by_tile(problem, table):
    """As if each group were as long as a tile of 64."""
    return table[np.arange(len(table)) // 2 * 2] if problem.group == 32 else table


def short_last_group(problem, table):
    is_short = problem.group and problem.k % problem.group and len(table) > 1
    return np.vstack([table[:-1], table[-2:-1]]) if is_short else table


def whole_tiles_only(problem, a):
    is_whole = problem.group and problem.k % problem.group == 0 and problem.k > 128
    return a * (np.arange(problem.k) < problem.k // 128 * 128) if is_whole else a


def zero_point_wraps(problem, zeros):
    """GPTQ stores each less one, in as many bits."""
    lowest = problem.codes[0]
    is_whole = problem.zero_points == "subtracted"
    return np.where(zeros == lowest, problem.codes.stop, zeros) if is_whole else zeros


def no_such_group(problem, values):
    return problem.reference(values) * (problem.group not in (16, 48))


def overflows_before_the_scale(problem, values):
    unscaled = problem.reference({**values, "scales": np.ones_like(values["scales"])})
    is_narrow = problem.out_dtype is DType.F16 and problem.zero_points in ("", "subtracted")
    return problem.reference(values) + (0 * unscaled.astype(np.float16) if is_narrow else 0)


def contiguous(name):
    """A column-major operand is read as row-major."""

    def change(problem, x):
        is_by_column = problem.layouts[name].transposed().is_dense
        return x.swapaxes(-1, -2).reshape(x.shape) if is_by_column else x

    return seeing(name, change)


def without(**parts):
    def compute(problem, values):
        return replace(problem, epilogue=replace(problem.epilogue, **parts)).reference(values)

    return compute


ROUTED = {
    "an expert with no token": seeing("ids", after_an_idle_expert),
    "an expert with all tokens": seeing("ids", past_the_capacity),
    "ids that repeat": seeing("ids", once_each),
    "unsorted ids": seeing("ids", lambda problem, ids: np.sort(ids)),
    "padding is the last expert": seeing("ids", lambda problem, ids: ids % problem.experts),
    "many experts and few tokens": seeing("ids", few_tokens),
    "the wrong expert's scales": seeing("scales", of_the_first_expert),
    "the wrong expert's zero points": seeing("zeros", of_the_first_expert),
    "the routing weight is lost": seeing("gates", lambda problem, gates: np.ones_like(gates)),
    "the routing weight twice": seeing("gates", lambda problem, gates: gates**2),
    "tiny scales": seeing("scales", flushed),
    "a large hidden size": seeing("a", hidden_size),
}
WEIGHTS = {
    "scales by tile": seeing("scales", by_tile),
    "zero points by tile": seeing("zeros", by_tile),
    "a short last group": seeing("scales", short_last_group),
    "whole groups, but not whole tiles": seeing("a", whole_tiles_only),
    "extreme zero points": seeing("zeros", zero_point_wraps),
    "an unsupported group gives zeros": no_such_group,
    "f16 before the scale": overflows_before_the_scale,
    **{f"{name} taken as contiguous": contiguous(name) for name in ("a", "q", "scales", "zeros")},
}
_FORMATS = {
    "w8a8": {
        "the zero point of A is lost": seeing("zero_a", lambda problem, x: 0 * x),
        "one token's scale": seeing("scale_a", lambda problem, x: np.full_like(x, x.flat[0])),
        "the last k is lost": seeing("a", lambda p, a: a * (np.arange(p.k) < max(p.k - 1, 2000))),
    },
    "nf4": {"two codes change places": seeing("q", lambda p, q: np.where(q == 0x34, 0x43, q))},
    "q4_k": {"five bits of a minimum": seeing("zeros", lambda problem, x: x % 32)},
    "sparse24": {"a way to lie is unknown": seeing("places", lambda problem, x: x % 5)},
    "w2a16": {"no bias": without(c=None), "no activation": without(activation="")},
}


def planted(requirement, name, dtype, kind):
    return fault(requirement, name, dtype, compute=lambda self, problem, x: kind(problem, x))


FAULTS = [
    *(planted("gemm.routed.options", name, "w4a16", kind) for name, kind in ROUTED.items()),
    *(planted("gemm.sweep.quantized", name, "w8a16", kind) for name, kind in WEIGHTS.items()),
    *(
        planted("gemm.sweep.quantized", name, dtype, kind)
        for dtype, kinds in _FORMATS.items()
        for name, kind in kinds.items()
    ),
]
