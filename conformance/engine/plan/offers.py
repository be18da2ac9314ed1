"""Which choices a kernel takes at all, so that no draw is wasted on the others."""

from functools import cache
from typing import Any, NamedTuple

from xconform.conformance.engine.space.fitting import Fit
from xconform.kernels.operation import Recipe, Size

# Ragged and aligned, with several blocks along K; and with sides of 1.
_SIZES = ((37, 51, 259), (64, 128, 384), (1, 1, 256))


class Offer(NamedTuple):
    """A choice that the kernel takes, and that changes the product."""

    choice: Any
    size: Size
    beside: Recipe
    """What else it was seen to need, as beta needs a bias."""


@cache
def offers(fit: Fit) -> dict[str, list[Offer]]:
    """By axis, and as often as the axis lists each choice."""
    sizes = list(dict.fromkeys(map(fit.snap, _SIZES)))
    axes = fit.operation.axes
    found: dict[str, dict[Any, Offer]] = {axis: {} for axis in axes}

    def try_beside(beside: Recipe) -> None:
        for size in sizes:
            if not (plain := fit.takes({**beside, "size": size})):
                continue
            for axis in (axis for axis in axes if axis not in beside):
                for choice in (x for x in dict.fromkeys(axes[axis]) if x not in found[axis]):
                    product = fit.takes({**beside, axis: choice, "size": size})
                    if product and product != plain:
                        found[axis][choice] = Offer(choice, size, beside)

    try_beside({})
    # The axes that open up whole code paths are those on which other axes depend.
    openers = {axis: list(found[axis]) for axis in fit.operation.common_axes if found[axis]}
    together: dict[str, Any] = {}
    for axis, choices in openers.items():
        if axis not in ("allocate", *fit.build({"size": sizes[0]}).operands):
            typical = choices[:3][-1]  # the first are degenerate, as a batch of 1 or 2 is
            try_beside({axis: typical})
            if axis in ("batch", "bias"):
                together[axis] = typical
    try_beside(together)
    listed = {axis: [found[axis][x] for x in axes[axis] if x in found[axis]] for axis in axes}
    return {axis: some for axis, some in listed.items() if some}
