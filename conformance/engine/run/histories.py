"""The calls that make up a problem with a history."""

from dataclasses import replace
from random import Random
from typing import NamedTuple

from xconform.conformance.engine.space.axes import LAUNCHES, HistoryKind
from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.kernels.arrangement import COLUMN, ROW
from xconform.kernels.operation import Recipe

_ALIKE = 9  # queued calls of one size, whose results may come from a ring of eight buffers
# torch.compile takes a scalar for a constant until it has changed, and caches what it makes then.
_OTHER_SCALES = (4.0, 2.0, 0.5)
_LARGER, _SMALL = 3, 2**21  # a neighbour has at most so many times the elements, or so many
_OTHER_DATA = 12_000  # past the seeds that are drawn, and with the same form of values


class Step(NamedTuple):
    """One call."""

    line: Line
    """It has no history of its own."""
    told: str = ""
    """What a failure in it begins with."""
    same_buffers: bool = False
    """Whether it takes over the buffers of the call before it."""
    on_nan: bool = False
    """Whether its floating-point factors are all NaN. Only what it leaves behind matters."""


def steps_of(line: Line, fit: Fit) -> list[Step]:
    if line.history is HistoryKind.FRESH:
        return [Step(line)]
    own = replace(line, history=HistoryKind.FRESH)
    earlier = replace(own, data=line.data + _OTHER_DATA)
    match line.history:
        case HistoryKind.SAME_SIZE:
            return [Step(earlier), Step(own, "after a call of the same size")]
        case HistoryKind.SAME_BUFFERS:
            return [Step(earlier), Step(own, "after all inputs were given new contents", True)]
        case HistoryKind.AFTER_NAN:
            return [Step(earlier, on_nan=True), Step(own, "after a call on NaN")]
        case HistoryKind.AFTER_NEIGHBOUR:
            near = Random(line.data).choice(_neighbours(earlier, fit) or [earlier])
            return [Step(near, f"in the call before it ({near})"), Step(own, f"after {near}")]
        case HistoryKind.AFTER_OTHER_SCALARS:
            others = filter(None, (_scaled(earlier, fit, factor) for factor in _OTHER_SCALES))
            before = [Step(one, f"in a call before it ({one})") for one in others]
            return [*before, Step(own, "after calls with other scalars")]
        case HistoryKind.REPEATED:
            return [Step(own, f"in run {n + 1}") for n in range(LAUNCHES[line.history])]
    queue = _neighbours(earlier, fit)[: LAUNCHES[line.history] - _ALIKE]
    queue += [replace(own, data=line.data + _OTHER_DATA * n) for n in range(_ALIKE)]
    return [Step(one, f"in call {n} of {len(queue)} ({one})") for n, one in enumerate(queue, 1)]


def _scaled(line: Line, fit: Fit, factor: float) -> Line | None:
    """With alpha and beta in the same ratio, as when both come from one number."""
    recipe = line.recipe or {}
    scalars = {name: factor * recipe.get(name, 1.0) for name in ("alpha", "beta")}
    return fit.line({**recipe, **scalars}, **line.manner)


def _neighbours(line: Line, fit: Fit) -> list[Line]:
    """Problems that differ in one size or one choice, as a cache's key may not."""
    if line.recipe is None:
        return []
    (m, n, k), axes = line.product.size, fit.operation.axes
    # The other side differs by enough to be another number of tiles, and is often the larger.
    m2, n2, k2 = (side + max(side // 2, 16) for side in (m, n, k))
    sizes = [(m, n, k2), (m, n2, k), (m2, n, k), (m, n, k // 2), (n, m, k)]
    changes: list[Recipe] = [{"size": fit.snap(size)} for size in sizes]
    for axis in (axis for axis in axes if axis in line.product.operands and COLUMN in axes[axis]):
        changes.append({axis: ROW if line.recipe.get(axis, ROW).column_major else COLUMN})
    for axis in (axis for axis in fit.operation.usual_axes if axis not in line.product.operands):
        current = line.recipe.get(axis, axes[axis][0])
        changes += [{axis: choice} for choice in axes[axis] if choice != current][:1]
    if "bias" in axes:
        changes.append({"bias": None if line.recipe.get("bias") else "row"})
    Random(line.data).shuffle(changes)
    lines = (fit.line({**line.recipe, **change}, **line.manner) for change in changes)
    # With padded lines, a transposed operand may reach over thousands of times as much memory.
    most = max(_LARGER * line.product.extent, _SMALL)
    others = (x for x in dict.fromkeys(filter(None, lines)) if x.product != line.product)
    return [x for x in others if x.product.extent <= most]
