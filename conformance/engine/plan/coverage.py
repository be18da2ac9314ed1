"""Coverage as a number: the share of random triggers that a plan meets.

A fault lives where a few conditions hold at once: a range of a size, a remainder, a layout, an
option, some values, an earlier call. A trigger is such a conjunction. It counts only if the kernel
takes some problem of at most 2 GFLOP that meets it. Scoring a plan needs no launch.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from operator import and_
from random import Random
from typing import Any, NamedTuple

import numpy as np

from xconform.conformance.engine.plan.offers import offers
from xconform.conformance.engine.plan.sizes import CLASSES, TILES
from xconform.conformance.engine.space.axes import TRAITS, HistoryKind, ValueKind
from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.traits import profile, profile_of
from xconform.kernels.operation import Recipe
from xconform.reports.model.conditions import DIMENSIONS, Span, positive_conditions, span_of

Trigger = tuple[str, ...]

_MOST_FLOPS, _MOST_ELEMENTS = 2e9, 2**26
_FREE_SIDE = 24  # of a side on which a trigger has no condition: long enough to have a layout
_VALUES = (ValueKind.ZEROS, ValueKind.NONFINITE, ValueKind.NORMAL, ValueKind.MIXED_SCALES)
_HISTORIES = list(HistoryKind)[1:5]
# A trigger takes each of its conditions from another of these.
_SLOTS = (
    *(f"{kind} {side}" for kind in ("range", "remainder") for side in "MNK"),
    *("layout 0", "layout 1", "alignment", "option 0", "option 1", "option 2", "any axis"),
    *("values", "history"),
)


class _Condition(NamedTuple):
    words: tuple[str, ...]
    recipe: Recipe = {}  # noqa: RUF012
    """Choices that meet it."""
    manner: dict[str, Any] = {}  # noqa: RUF012


@cache
def triggers(fit: Fit, conditions: int, count: int, seed: int = 0) -> list[Trigger]:
    """`count` random ones, each of so many `conditions`."""
    random, pools = Random(f"{seed} {conditions}"), _pools(fit)
    slots, found = [slot for slot in _SLOTS if pools[slot]], list[Trigger]()
    for _ in range(20 * count if len(slots) >= conditions else 0):
        chosen = [random.choice(pools[slot]) for slot in random.sample(slots, conditions)]
        words = tuple(word for condition in chosen for word in condition.words)
        if len(set(words)) == len(words) and _can_be_met(fit, words, chosen):
            found.append(words)
        if len(found) == count:
            break
    return found


class Holders:
    """For each condition, which of some problems meet it: one bit for each problem."""

    def __init__(self, lines: Iterable[Line]) -> None:
        profiles = [profile_of(line) for line in lines if line.product.flops]
        self._sizes = np.array([one.sizes for one in profiles], np.int64).reshape(
            -1, len(DIMENSIONS)
        )
        self._bits: dict[str, int] = {}
        for place, one in enumerate(profiles):
            for trait in one.traits:
                self._bits[trait] = self._bits.get(trait, 0) | 1 << place

    def met(self, some: Sequence[Trigger]) -> int:
        """A bit for each trigger, the first the lowest, that is set if some problem meets it."""
        found = 0
        for place, trigger in enumerate(some):
            if reduce(and_, map(self._meeting, trigger)):
                found |= 1 << place
        return found

    def _meeting(self, condition: str) -> int:
        if condition not in self._bits and (span := span_of(condition)):
            side = self._sizes[:, DIMENSIONS.index(span.name)]
            remainders = np.zeros(span.period, bool)
            remainders[list(span.remainders)] = True
            holds = (side >= span.least) & (side <= min(span.most, 2**62))
            packed = np.packbits(holds & remainders[side % span.period], bitorder="little")
            self._bits[condition] = int.from_bytes(packed.tobytes(), "little")
        return self._bits.get(condition, 0)


@cache
def _pools(fit: Fit) -> dict[str, list[_Condition]]:
    pools: dict[str, list[_Condition]] = defaultdict(list)
    for side in "MNK":
        for low, high in CLASSES[:8]:
            pools[f"range {side}"].append(_Condition((f"{side} >= {low}", f"{side} <= {high}")))
        pools[f"range {side}"] += [_Condition((f"{side} >= {low}",)) for low, _ in CLASSES[2:9]]
        rests = (f"{side} % {tile} {rest}" for tile in TILES[:5] for rest in ("= 0", "= 1", "!= 0"))
        pools[f"remainder {side}"] = [_Condition((rest,)) for rest in rests]
    operands = fit.build({"size": fit.snap((64, 64, 64))}).operands
    layouts = [axis for axis in offers(fit) if axis in operands and axis not in ("c", "out")]
    for axis in offers(fit):
        own = _of_axis(fit, axis)
        if axis in layouts[:2]:
            slots = [f"layout {layouts.index(axis)}"]
        elif axis in (f"{name}.offset" for name in layouts[:2]):
            slots = ["alignment"]
        elif axis in fit.operation.common_axes:
            slots = ["option 0", "option 1", "option 2"]
        else:
            slots = ["any axis"]
        for slot in slots:  # each axis of a slot is as likely as any other
            pools[slot] += [own[place * len(own) // 60] for place in range(60 if own else 0)]
    pools["values"] = [_Condition((TRAITS[x],), manner={"values": x}) for x in _VALUES]
    pools["history"] = [_Condition((TRAITS[x],), manner={"history": x}) for x in _HISTORIES]
    return pools


def _of_axis(fit: Fit, axis: str) -> list[_Condition]:
    """Each trait that a choice along it gives a product."""
    found = []
    for choice, size, beside in offers(fit)[axis]:
        before, after = (
            profile(fit.build({**beside, **more, "size": size})) for more in ({}, {axis: choice})
        )
        gained = positive_conditions(sorted(after.traits - before.traits))
        found += [_Condition((trait,), {**beside, axis: choice}) for trait in gained]
    return found


def _can_be_met(fit: Fit, words: Trigger, chosen: Sequence[_Condition]) -> bool:
    spans = [span for span in map(span_of, words) if span]
    m, n, k = (_least([span for span in spans if span.name == side]) for side in "MNK")
    if not m * n * k or 2 * m * n * k > _MOST_FLOPS:
        return False
    recipe = {axis: x for condition in chosen for axis, x in condition.recipe.items()}
    manner = {axis: x for condition in chosen for axis, x in condition.manner.items()}
    line = fit.line({**recipe, "size": fit.snap((m, n, k))}, **manner)
    if not line or line.product.flops > _MOST_FLOPS:
        return False
    small = max(layout.span for layout in line.product.layouts.values()) <= _MOST_ELEMENTS
    return small and profile_of(line).meets(words)


def _least(spans: Sequence[Span]) -> int:
    """The least length that meets them all and, if it can, has room for a layout. Or else 0."""
    least, most = max((x.least for x in spans), default=1), min([2**20, *(x.most for x in spans)])
    for start in (max(least, min(_FREE_SIDE, most)), max(least, 1)):
        for length in range(start, min(start + 2 * TILES[-1], most) + 1):
            if all(span.holds(length) for span in spans):
                return length
    return 0
