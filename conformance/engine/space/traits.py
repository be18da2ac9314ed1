"""The traits of a problem: what it has beyond a plain product, read off its operands."""

from collections.abc import Iterator
from functools import lru_cache

from xconform.conformance.engine.space.axes import AFTER_OTHER_CALLS, HistoryKind
from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.kernels.layout import Layout
from xconform.kernels.operation import Product, Recipe
from xconform.reports.model.conditions import WITHOUT, Profile

_CALLS = {
    "batch": "a batch",
    "broadcast": "broadcasting",
    "bias": "a row bias",
    "addmm": "a general C",
    "result scale": "a result scale",
    "in-place update": "an in-place update",
}
_LOADS = (2, 4, 8, 16)  # the bytes that a kernel may read at once, and so need aligned
_EXOTIC = (
    *("stepped", "overlapping", "offset", "padded", "size-1 stride", "with gaps", "alpha", "beta"),
    *("in-place", "result scale", "out not contiguous", "C not contiguous"),
    *("A 1-D", "B 1-D", "subnormal"),
)


def profile_of(line: Line) -> Profile:
    """That of its product, with its operation, values, memory and history."""
    sizes, traits = profile(line.product)
    more = [line.product.operation, *line.traits]
    if line.history is not HistoryKind.FRESH:
        more.append(AFTER_OTHER_CALLS)
    return Profile(sizes, traits.union(more))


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


def dropped(recipe: Recipe) -> Iterator[Recipe]:
    """With one choice left out."""
    for axis in [axis for axis in recipe if axis != "size"]:
        yield {name: choice for name, choice in recipe.items() if name != axis}


def changed(fit: Fit, recipe: Recipe) -> Iterator[Recipe]:
    """With one choice left out, or changed to any other along its axis."""
    yield from dropped(recipe)
    for axis, choices in fit.operation.axes.items():
        yield from ({**recipe, axis: choice} for choice in dict.fromkeys(choices))


def likeness(fit: Fit, line: Line) -> Line | None:
    """The problem with a recipe that has most nearly the traits of `line`, which may have none."""
    if line.recipe is not None:
        return fit.line(line.recipe)
    if type(line.product) is not fit.operation:
        return None

    def distance(other: Line) -> int:
        return len(profile(other.product).traits ^ profile(line.product).traits)

    batch = line.product.batch
    start: dict[str, object] = {"size": line.product.size}
    best = fit.line(
        start | {"batch": (batch, batch)} if batch and "batch" in fit.operation.axes else start
    )
    while best and best.recipe and distance(best):
        nearer = min(filter(None, map(fit.line, changed(fit, best.recipe))), key=distance)
        if distance(nearer) >= distance(best):
            break
        best = nearer
    return best


@lru_cache(1024)
def _of_layout(layout: Layout, itemsize: int) -> list[str]:
    """By the strides as a kernel is given them, those of a dimension of size 1 too."""
    kinds = {
        "not contiguous": not layout.is_dense,
        "offset": layout.offset > 0,
        **{f"offset off {x} bytes": layout.offset * itemsize % x > 0 for x in _LOADS},
    }
    if len(layout.shape) > 1 and not layout.is_dense:
        (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
        by_column, by_row = down == 1 or 0 < down < across, across == 1 or 0 < across < down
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
