"""The ways in which an operand can lie in memory, as the axes that every operation draws from."""

from functools import lru_cache
from typing import NamedTuple

from xconform.kernels.layout import Layout, round_up
from xconform.kernels.operation import Axes, Recipe


class Arrangement(NamedTuple):
    """How one matrix lies in memory. A line is a row or, if column-major, a column."""

    column_major: bool = False
    round_to: int = 1
    """The leading dimension is rounded up to a multiple of this..."""
    pad: int = 0
    """...and then this is added."""
    step: int = 1
    lines: str = "apart"
    """`overlap` if they start one element apart, `same` if they all are one line."""


def both_orders(*arrangements: Arrangement) -> tuple[Arrangement, ...]:
    return (*arrangements, *(one._replace(column_major=True) for one in arrangements))


ROW, COLUMN = both_orders(Arrangement())
PADDED = both_orders(
    *(Arrangement(pad=pad) for pad in (1, 2, 4, 8)),
    Arrangement(round_to=16, pad=16),
    Arrangement(round_to=64),
)
WIDE = both_orders(Arrangement(round_to=2**12), Arrangement(round_to=2**16, pad=16))
"""Narrow slices of wide matrices. Libraries repack those whose lines share a cache set, and some
keep a leading dimension in 16 bits."""
STEPPED = both_orders(Arrangement(step=2), Arrangement(step=3, pad=1))
ALIASED = both_orders(Arrangement(lines="same"), Arrangement(lines="overlap"))
UNIT_STRIDES = (0, 1, 2, 7, 64, 4099, 262144)
OFFSETS = (1, 2, 3, 4, 8, 16)
STACKS = ("gapped", "aligned gaps", "interleaved", "innermost", "swapped")
INPUTS = (ROW, *(COLUMN,) * 16, *PADDED, *STEPPED, *ALIASED, *WIDE)
OUTPUTS = (ROW, *(COLUMN,) * 8, *PADDED, *STEPPED)


def layout_axes(*names: str) -> Axes:
    """Every layout and alignment of these inputs."""
    return dict.fromkeys(names, INPUTS) | {f"{name}.offset": (0, *OFFSETS) for name in names}


def arranged(recipe: Recipe, name: str, shape: tuple[int, ...]) -> Layout:
    """An operand as the axes `name`, `name.offset`, `name.stack` and `name.unit` have it."""
    arrangement, offset = recipe.get(name, ROW), recipe.get(f"{name}.offset", 0)
    if len(shape) < 2:
        return Layout(shape, (arrangement.step,) * len(shape), offset)
    strides = _strides(shape, arrangement, recipe.get(f"{name}.stack", "dense"))
    if (unit := recipe.get(f"{name}.unit")) is not None:
        strides = tuple(unit if n == 1 else step for n, step in zip(shape, strides, strict=True))
    return Layout(shape, strides, offset)


@lru_cache(4096)
def _strides(shape: tuple[int, ...], arrangement: Arrangement, stack: str) -> tuple[int, ...]:
    *batch, line, along = range(len(shape))
    if arrangement.column_major:
        line, along = along, line
    inside_out = {
        "interleaved": [along, *reversed(batch), line],  # attention heads
        "innermost": [*reversed(batch), along, line],
        "swapped": [along, line, *batch],
    }.get(stack, [along, line, *reversed(batch)])
    strides, reach = [0] * len(shape), arrangement.step
    for axis in inside_out:
        if axis == line:
            reach = round_up(reach, arrangement.round_to) + arrangement.pad
        elif axis in batch and stack in ("gapped", "aligned gaps"):
            reach = reach + 3 if stack == "gapped" else round_up(reach, 64) + 64
        strides[axis] = 0 if axis in batch and stack == "expanded" else reach
        reach *= max(shape[axis], 1)
    strides[line] = {"same": 0, "overlap": strides[along]}.get(arrangement.lines, strides[line])
    return tuple(strides)
