"""The right answer of a large problem, from the reference of a small one.

An element of the output depends on one row of some operands and one column of the others. So if
every row and column of a large problem is picked from those of a small one, at the full depth of
the sum, then its answer and its error bound are picked from the small one's in the same way.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from xconform.kernels.dtypes import Array
from xconform.kernels.layout import Layout
from xconform.kernels.operation import OUTPUT, Product, Segments

# How many rows or columns the small problem has. A line taken from a wrong place is the right one
# by chance once in 13 times, and a fault in an index seldom moves only one line.
_LINES = 13
# Fewer where the counts multiply: matrices along a batch, groups or blocks, and the lines of one
# group or block. With 5, the most usual batches are taken whole.
_MATRICES, _LINES_OF_A_SEGMENT = 5, 7
# Shuffles in a pool of picks. It is a prime, as those counts are, so that no tile and no power of
# two is a multiple of the pool's period.
_SHUFFLES = 5003

Picks = tuple[Array | None, ...]
"""For each dimension of a large array, its indices into a small one. None takes it whole."""


@dataclass(frozen=True)
class Picked:
    """A large problem as a selection from `small`.

    For any values of `small`, the large problem's reference on the spread inputs is the spread
    reference of `small`. The same holds for `magnitude`.
    """

    small: Product
    """It is for the host's reference alone: no kernel need take it."""
    picks: Mapping[str, Picks]
    """By operand, `OUTPUT` included."""
    encoders: Mapping[str, Callable[[Array], Array]]
    """The large problem's `Product.encoders`: a last step for operands that picks cannot make."""

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape that its picks give an operand."""
        sides = zip(self.small.layouts[name].shape, self.picks[name], strict=True)
        return tuple(side if pick is None else len(pick) for side, pick in sides)

    def spread(self, name: str, array: Array) -> Array:
        """The large operand from the small one's, or the large expected result or allowed error.

        `array` may be anything that broadcasts to the small operand's shape.
        """
        array = np.broadcast_to(array, self.small.layouts[name].shape)
        for axis, pick in reversed(list(enumerate(self.picks[name]))):
            if pick is not None:
                array = array.take(pick, axis)
        return self.encoders[name](array) if name in self.encoders else array


class _Choice(NamedTuple):
    """How one dimension of the large problem is picked."""

    length: int
    """The dimension's length in the small problem."""
    indices: Array | None


def is_pickable(problem: Product) -> bool:
    """Not if an operand is empty, or if its elements share memory and so cannot all be chosen.

    An expanded batch does share memory. It is allowed where the operation `broadcasts`.
    """
    if not problem.pickable:
        return False
    for name, layout in problem.layouts.items():
        if 0 in layout.shape or _interleaves(layout):
            return False
        for axis, length in enumerate(layout.shape):
            if (
                length > 1
                and not layout.strides[axis]
                and not _may_be_expanded(problem, name, axis)
            ):
                return False
    return True


def picked(problem: Product, rng: Generator) -> Picked | None:
    """None unless `problem` is pickable."""
    if not is_pickable(problem):
        return None
    layouts, dimensions = problem.layouts, problem.dimensions
    choices, ends = _choose(problem, rng)
    small, picks = {}, {}
    for name, layout in layouts.items():
        own = []
        for axis, label in enumerate(dimensions[name]):
            length, choice = layout.shape[axis], choices.get(label)
            if length > 1 and not layout.strides[axis]:
                choice = _Choice(1, np.zeros(length, np.intp))
            elif choice is None or (length == 1 and _picks_many(choice)):  # whole, or broadcast
                choice = _Choice(length, None)
            own.append(choice)
        small[name] = Layout.dense(*(choice.length for choice in own))
        picks[name] = tuple(choice.indices for choice in own)
    return Picked(problem.resized(small, ends), picks, problem.encoders)


def _picks_many(choice: _Choice) -> bool:
    return choice.indices is not None and len(choice.indices) > 1


def _choose(
    problem: Product, rng: Generator
) -> tuple[dict[str, _Choice], dict[str, tuple[int, ...]]]:
    """By label: how each dimension is picked, and where the small problem's segments end.

    Only dimensions of the output are picked. The others are summed over, and stay whole.
    """
    labels = problem.dimensions[OUTPUT]
    lengths = dict(zip(labels, problem.out.shape, strict=True))
    choices, ends = {}, {}
    for segments in problem.segments:
        lengths.pop(segments.counted_by, None)  # picked with the lines that they hold, or whole
        if length := lengths.pop(segments.along, None):
            which = choices[segments.counted_by] = _choice(len(segments.ends), _MATRICES, rng)
            choices[segments.along] = _within(segments, which, length, rng)
            ends[segments.along] = tuple(_LINES_OF_A_SEGMENT * (i + 1) for i in range(which.length))
    for label, length in lengths.items():
        choice = _choice(length, _LINES if label in ("m", *labels[-2:]) else _MATRICES, rng)
        if choice.indices is not None:
            choices[label] = choice
    return choices, ends


def _choice(length: int, count: int, rng: Generator) -> _Choice:
    if length <= count:
        return _Choice(length, None)
    return _Choice(count, _indices(length, count, rng))


def _within(segments: Segments, which: _Choice, length: int, rng: Generator) -> _Choice:
    """Each line comes from the small segment that its own segment picked.

    Lines past the last segment come from past the small problem's last.
    """
    chosen = np.arange(which.length) if which.indices is None else which.indices
    firsts = np.append(chosen, which.length) * _LINES_OF_A_SEGMENT
    bounds = np.array([0, *segments.ends, length])
    indices = firsts.repeat(bounds[1:] - bounds[:-1]) + _indices(length, _LINES_OF_A_SEGMENT, rng)
    count = which.length + 1 if segments.ends[-1] < length else which.length
    return _Choice(count * _LINES_OF_A_SEGMENT, indices)


def _indices(length: int, count: int, rng: Generator) -> Array:
    """Numbers below `count`. Neighbours differ, and the first `count` of them all differ."""
    pool, period = _pool(count), count * _SHUFFLES
    start = rng.bit_generator.random_raw() % _SHUFFLES * count
    if length <= period:
        return pool[start : start + length]
    return np.resize(pool[start : start + period], length)


@cache
def _pool(count: int) -> Array:
    """Shuffles of the numbers below `count`, end to end, and then all of them again."""
    ordered = np.tile(np.arange(count, dtype=np.intp), (_SHUFFLES, 1))
    shuffles = np.random.default_rng(count).permuted(ordered, axis=1)
    repeats = shuffles[:, 0] == np.roll(shuffles[:, -1], 1)
    shuffles[repeats, :2] = shuffles[repeats, 1::-1]
    pool = np.tile(shuffles.ravel(), 2)
    pool.flags.writeable = False
    return pool


def _interleaves(layout: Layout) -> bool:
    """Whether a step along one dimension lands among the elements of the shorter steps."""
    reach = 0
    for stride, length in sorted(zip(layout.strides, layout.shape, strict=True)):
        if length > 1 and 0 < stride <= reach:
            return True
        reach += stride * (length - 1)
    return False


def _may_be_expanded(problem: Product, name: str, axis: int) -> bool:
    """Whether the small operand may hold one matrix along `axis`, to be broadcast.

    Some factor must still have many, or the small product would lack that dimension.
    """
    from_end = len(problem.layouts[name].shape) - axis
    if not problem.broadcasts or from_end <= 2:
        return False
    factors = (operand.layout for operand in problem.operands.values() if operand.along)
    return any(layout.strides_as(len(problem.out.shape))[-from_end] for layout in factors)
