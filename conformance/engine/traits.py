"""The traits of a problem: what it has beyond a plain product, read off its operands."""

from functools import lru_cache

from xconform.kernels.layout import Layout
from xconform.kernels.operation import Product
from xconform.reports.model.conditions import WITHOUT, Profile

_CALLS = {
    "batch": "a batch",
    "broadcast": "broadcasting",
    "bias": "a row bias",
    "addmm": "a general C",
    "result scale": "a result scale",
    "in-place update": "an in-place update",
}
_EXOTIC = (
    *("stepped", "overlapping", "offset", "padded", "size-1 stride", "with gaps", "alpha", "beta"),
    *("in-place", "result scale", "out not contiguous", "C not contiguous"),
    *("A 1-D", "B 1-D", "subnormal"),
)


@lru_cache(256)
def profile(problem: Product) -> Profile:
    traits = {_CALLS.get(call, call) for call in problem.calls}
    traits.update(problem.traits)
    if problem.out_dtype is not problem.dtype.outputs[0]:
        traits |= {"another output type", f"{problem.out_dtype} output"}
    for name, operand in problem.operands.items():
        label = name.upper() if name in ("a", "b", "c") else name
        for trait in _of_layout(operand.layout, operand.dtype.itemsize):
            plain = trait.removeprefix(WITHOUT)
            traits.add(f"{WITHOUT * (plain != trait)}{label} {plain}")
        steps = operand.layout.strides_as(len(problem.out.shape))
        if operand.along and any(
            n > 1 and not x for n, x in zip(problem.batch, steps, strict=False)
        ):
            traits.add(f"{label} shared by the batch")
    return Profile((*problem.size, problem.batches), frozenset(traits))


def is_ordinary(found: Profile) -> bool:
    """Whether a model might issue it: dense or transposed operands, a batch, a bias, none empty."""
    traits = (trait for trait in found.traits if not trait.startswith(WITHOUT))
    return all(found.sizes) and not any(word in trait for trait in traits for word in _EXOTIC)


@lru_cache(1024)
def _of_layout(layout: Layout, itemsize: int) -> list[str]:
    """By the strides as a kernel is given them, those of a dimension of size 1 too."""
    kinds = {
        "not contiguous": not layout.is_dense,
        "offset": layout.offset > 0,
        "offset off 16 bytes": layout.offset * itemsize % 16 > 0,
    }
    if len(layout.shape) > 1 and not layout.is_dense:
        (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
        by_column, by_row = down == 1 or down < across, across == 1 or across < down
        step, pitch, length = (across, down, columns) if by_row else (down, across, rows)
        transposed = layout.transposed().is_dense
        kinds |= {
            "column-major": by_column,
            f"{WITHOUT}column-major": by_column and by_row,
            "stepped": step > 1,
            "padded": pitch > step * length and not transposed,
            "overlapping": pitch < step * length and not transposed,
            "with an odd size-1 stride": 1 in layout.shape and not transposed,
            "with gaps in its batch": _has_gaps(layout, pitch * (rows if by_row else columns)),
        }
    elif len(layout.shape) > 1 and layout.strides[-2] == 1:
        kinds |= {"column-major": True, f"{WITHOUT}column-major": True}
    elif layout.shape:
        kinds["stepped"] = layout.strides[-1] > 1
    if len(layout.shape) > 1:
        kinds["with unaligned rows"] = max(layout.strides[-2:]) * itemsize % 16 > 0
    if not layout.is_dense:  # strides that are never stepped along leave it contiguous to torch
        steps = (x.strides_as(len(x.shape)) for x in (layout, Layout.dense(*layout.shape)))
        kinds[f"{WITHOUT}not contiguous"] = len(set(steps)) == 1 or not layout.size
    return [kind for kind, holds in kinds.items() if holds]


def _has_gaps(layout: Layout, matrix: int) -> bool:
    """Whether its matrices neither follow each other nor are all the same one."""
    batch, strides = layout.shape[:-2], layout.strides[:-2]
    return any(strides) and strides != tuple(matrix * x for x in Layout.dense(*batch).strides)
