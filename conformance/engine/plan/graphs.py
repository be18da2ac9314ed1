"""Plans for a kernel that compiles: a few graphs, and many problems for each.

A compile takes as long as a thousand checks. So one problem, the leader, is drawn from the whole
space, and those that follow it keep to what its compiled graph can serve.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from math import inf

from xconform.conformance.engine.plan.offers import offers
from xconform.conformance.engine.plan.planner import Planner, Slice
from xconform.conformance.engine.run.histories import steps_of
from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.kernels.operation import Recipe

_DRAWS = 30  # for each leader that is wanted
_OF_ONE_SIZE = 4  # followers of a graph that serves no other size, which differ only in their data


def leaders(planner: Planner, slices: Sequence[Slice], count: int) -> Iterator[Line]:
    """Problems that take the `slices` in turn, each of another graph."""
    seen = set[Hashable]()
    for line in islice(planner.draw(slices, inf, screen=False), _DRAWS * count):
        graphs = planner.fit.graphs(line)
        if len(seen) < count and graphs not in seen and _keeps_to(planner.fit, line, graphs):
            seen.add(graphs)
            yield line


def followers(
    planner: Planner, leader: Line, budget: float, screen: bool, manner: Slice
) -> Iterator[Line]:
    """Other sizes, choices, values and history that need no compile after `leader`."""
    fit, recipe, graphs = planner.fit, leader.recipe or {}, planner.fit.graphs(leader)

    def is_served(changes: Recipe) -> bool:
        line = fit.line({**recipe, **changes}, variant=leader.variant)
        return line is not None and fit.graphs(line) == graphs

    planner.options = {}
    for axis in (axis for axis in recipe if axis != "size"):
        choices = (offer.choice for offer in offers(fit).get(axis, ()))
        planner.options[axis] = [x for x in choices if is_served({axis: x})] or [recipe[axis]]
    conditions, size, varies = [], leader.product.size, False
    for side, name in enumerate("MNK"):
        m, n, k = (2 * length if i == side else length for i, length in enumerate(size))
        is_free = size[side] > 1 and is_served({"size": (m, n, k)})
        conditions.append(f"{name} >= 2" if is_free else f"{name} = {size[side]}")
        varies |= is_free
    part = {**manner, "variant": leader.variant, "sizes": conditions}
    lines = (x for x in planner.draw([part], budget, screen) if _keeps_to(fit, x, graphs))
    return lines if varies else islice(lines, _OF_ONE_SIZE)


def _keeps_to(fit: Fit, line: Line, graphs: Hashable) -> bool:
    """The calls of its history too."""
    return all(fit.graphs(step.line) == graphs for step in steps_of(line, fit))
