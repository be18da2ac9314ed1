"""The options of a problem, and those that a library declines.

An option is whatever a caller chooses about a call apart from its sizes and its data: what is added
and how, the type of the result, and the way in which each operand lies in memory.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from xconform.kernels.dtypes import MOST_USED
from xconform.kernels.layout import Layout
from xconform.kernels.operation import Product

_ALIGNMENT = 16  # bytes
_CORE_OPERATIONS = ("dense", "backward")
_INCOMING_GRADIENT = "grad"


class Declined(NamedTuple):
    """A library raises an error, at every size, on problems that have all of these options."""

    options: frozenset[str]
    """Empty if it declines the operation in this dtype altogether."""
    words: str
    """Its error."""

    @property
    def name(self) -> str:
        return " and ".join(sorted(self.options)) or "every problem"

    def covers(self, problem: Product) -> bool:
        return self.options <= options_of(problem)

    def __str__(self) -> str:
        return f"the library declines {self.name}: {self.words}"


@lru_cache(256)
def options_of(problem: Product) -> frozenset[str]:
    """Autograd hands a gradient over in whatever layout it has, so that layout is no option."""
    found = set(call_options(problem))
    for name, (layout, dtype, *_) in problem.operands.items():
        if name != _INCOMING_GRADIENT and layout.size:
            label = name.upper() if len(name) == 1 else name
            found.update(words.format(label) for words in _of_layout(layout, dtype.itemsize))
    return frozenset(found)


def call_options(problem: Product) -> frozenset[str]:
    """Those that are not about a layout."""
    allocated = ["no out="] if problem.allocates else []
    calls = problem.calls
    follows = f"{problem.out_dtype} activations" in calls  # then the caller has no choice of it
    return frozenset([*calls, *allocated, *([] if follows else [_result(problem)])])


def is_core(problem: Product) -> bool:
    """Whether torch's public dense operators promise it, so that no library may decline it."""
    return (
        problem.operation in _CORE_OPERATIONS
        and problem.dtype in MOST_USED
        and problem.out_dtype is problem.dtype
        and "autocast" not in problem.calls
    )


def _result(problem: Product) -> str:
    return f"a result in {problem.out_dtype}"


def _of_layout(layout: Layout, itemsize: int) -> Iterator[str]:
    if layout.offset:
        yield "{} offset"
    if layout.offset * itemsize % _ALIGNMENT:
        yield f"{{}} starting off {_ALIGNMENT} bytes"
    # Strides along a side of 1 can be read in several ways, and so say nothing.
    sides = list(zip(layout.strides[-2:], layout.shape[-2:], strict=True))
    if len(sides) == 1 and sides[0][1] > 1 and sides[0][0] != 1:
        yield "{} stepped"
    if len(sides) < 2 or 1 in layout.shape[-2:]:
        return
    (step, length), (pitch, _) = sorted(sides)
    if layout.overlaps or step > 1:  # libraries copy these, so their order does not matter
        yield "{} overlapping" if layout.overlaps else "{} stepped"
        return
    yield "{} row-major" if layout.strides[-1] == 1 else "{} column-major"
    if pitch > length:
        yield "{} padded"
        if pitch * itemsize % _ALIGNMENT:
            yield f"a leading dimension of {{}} off {_ALIGNMENT} bytes"
    if layout.span != pitch * (layout.size // length - 1) + length:
        yield "{} with other strides in its batch"
