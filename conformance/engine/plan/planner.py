"""The one planner. A requirement pins its own axis, and this draws all the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import cycle, islice
from math import inf
from random import Random
from typing import Any

from xconform.conformance.engine.plan import sizes
from xconform.conformance.engine.plan.offers import offers
from xconform.conformance.engine.plan.prices import OVERHEAD, Prices, can_be_picked
from xconform.conformance.engine.space.axes import LAUNCHES, HistoryKind, MemoryKind, ValueKind
from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.meaning import meaningless
from xconform.devices import Unsupported
from xconform.kernels.arrangement import COLUMN, ROW
from xconform.kernels.operation import Recipe, Size

Slice = Mapping[str, Any]
"""The part of the space that a requirement pins: by axis, a choice or a list to draw from. Beside
the operation's own axes it may name `values`, `memory`, `history` and `variant`, and one `size` or,
as `sizes`, conditions such as "M <= 64". With `fast`, all its problems are on the fast paths. One
that the kernel does not take is passed over."""

TOO_SLOW = "its problems would take this kernel too long"
_MANNER = ("values", "memory", "history", "variant")

# These shares were tuned with benchmarks/coverage.py.
_FAST = 0.35  # of draws that stay on the fast paths, where libraries have most of their kernels
_OPTIONS = (0.25, 0.6, 0.8)  # off those paths, the chance of each axis to leave its plain choice
_COMMON = 0.2  # added to that for the axes that open up whole code paths
_VALUES = [ValueKind.WHOLE, ValueKind.ZEROS, ValueKind.NONFINITE, ValueKind.INT8_RANGE]
_HISTORIES = [
    *[HistoryKind.FRESH] * 5,
    *(HistoryKind.SAME_SIZE, HistoryKind.SAME_BUFFERS),
    *(HistoryKind.AFTER_NEIGHBOUR, HistoryKind.AFTER_NAN),
]
_FRUGALITY = 1.5  # a class that costs x times as much is drawn x to this power times less often
_LEEWAY = 1.5  # times the usual price in its class, past which a problem is taken ever less often
_GUARDED = 0.1  # of the problems that could be picked, those that keep their guard bands anyway
_DEAREST_SHARE = 1 / 6  # of a budget that one problem may take, unless none is that cheap
_MOST_ELEMENTS = 2**26  # in an operand
_FEW_ROWS = range(2, 9)  # each may have a kernel of its own, so they come in turn
_MOST_REFUSALS = 40
_FOLLOWING = 0.4  # the most draws that go near a problem that met a new kernel


class Planner:
    def __init__(
        self, fit: Fit, prices: Prices, random: Random, dearest: float, given: Sequence[Size] = ()
    ) -> None:
        """No problem costs over `dearest`, unless it has one of the `given` sizes."""
        self.fit, self.prices, self.random = fit, prices, random
        self.dearest, self.given = dearest, given
        self.leads: list[Line] = []
        """Problems that met a kernel of the library for the first time."""
        self.options: dict[str, Sequence[Any]] | None = None
        """If set, the only choices that are drawn. Any other axis stays plain."""
        self._decks: dict[object, list[Any]] = {}
        self._refusal = Unsupported(TOO_SLOW)

    def draw(self, slices: Sequence[Slice], budget: float, screen: bool) -> Iterator[Line]:
        """Problems that take the `slices` in turn, until the nominal seconds are spent.

        With `screen`, even small ones are picked. Raises `Unsupported` if there is none.
        """
        cap = min(max(budget * _DEAREST_SHARE, 4 * self.prices.of_size((1, 1, 1))), self.dearest)
        streams = [self._of_slice(part, cap, screen) for part in slices or [{}]]
        self.random.shuffle(streams)
        least, spent, count = max(len(streams), len(self.given)), 0.0, 0
        # Each slice and each given size gets its turn, unless the kernel is very slow.
        while streams and (
            spent < budget or (count < least and (self.given or spent < 3 * budget))
        ):
            stream = streams.pop(0)
            if line := next(stream, None):
                streams.append(stream)
                spent, count = spent + self.prices.of(line), count + 1
                yield line
        if not count:
            raise self._refusal

    def _of_slice(self, part: Slice, cap: float, screen: bool) -> Iterator[Line]:
        conditions, fixed = tuple(part.get("sizes", ())), self.given
        if "size" in part:
            fixed, cap = [part["size"]], max(cap, self.dearest / 2)
        elif self.given:
            fixed, cap = [size for size in self.given if sizes.meets(size, conditions)], inf
        mixes, cap = ({}, cap) if fixed or self.given else self._affordable(conditions, cap)
        turns = sizes.in_turn(self.random, list(mixes), lambda mix: mixes[mix] ** -_FRUGALITY)
        given = cycle(self.random.sample(fixed, len(fixed)))
        # What is refused so often in a row is hardly to be had.
        refusals, most = 0, 3 * len(fixed) or _MOST_REFUSALS
        while refusals < most and (mixes or fixed):
            refusals += 1
            fast = self.random.random() < _FAST or bool(part.get("fast"))
            size: Size | None
            usual = inf
            if self.leads and self.random.random() < _FOLLOWING:
                size, wanted = self._near(self.leads.pop(self.random.randrange(len(self.leads))))
            else:
                wanted = self._options(fast)
                if not (size := next(given, None)):
                    usual = mixes[mix := next(turns)]
                    size = self._size(mix, fast, conditions)
            if size and (line := self._line(part, size, wanted, cap, screen)):
                refusals, price = 0, self.prices.of(line) / LAUNCHES[line.history]
                if self.random.random() < _LEEWAY * usual / price:
                    yield line

    def _affordable(
        self, conditions: tuple[str, ...], cap: float
    ) -> tuple[dict[sizes.Classes, float], float]:
        """The price of each mix of classes, and the cap, raised if it would leave hardly any."""
        mixes = _priced(self.prices, conditions)
        cap = max(cap, min(4 * min(mixes.values(), default=0), self.dearest))
        return {mix: price for mix, price in mixes.items() if price <= cap}, cap

    def _size(self, mix: sizes.Classes, fast: bool, conditions: Sequence[str]) -> Size | None:
        size = sizes.size_in(self.random, mix, fast, conditions)
        if size and size[0] in _FEW_ROWS:
            dealt = (self._next("rows", _FEW_ROWS), size[1], size[2])
            size = dealt if size[0] not in size[1:] and sizes.meets(dealt, conditions) else size
        return size and self.fit.snap(size)

    def _options(self, fast: bool) -> dict[str, Any]:
        if self.options is not None:
            return {axis: self.random.choice(some) for axis, some in self.options.items()}
        random, common, chosen = self.random, self.fit.operation.common_axes, {}
        chance = 0.0 if fast else random.choice(_OPTIONS)
        for axis, some in offers(self.fit).items():
            if fast and axis in _ordered(self.fit):
                chosen[axis] = random.choice((ROW, COLUMN))
            elif random.random() < chance + _COMMON * (axis in common):
                chosen[axis] = self._next(axis, some).choice
        return dict(random.sample(list(chosen.items()), len(chosen)))

    def _next(self, deck: object, choices: Sequence[Any]) -> Any:
        """Each choice once, in a random order, before any comes again."""
        if not self._decks.get(deck):
            self._decks[deck] = self.random.sample(choices, len(choices))
        return self._decks[deck].pop()

    def _line(
        self, part: Slice, size: Size, wanted: Recipe, cap: float, screen: bool
    ) -> Line | None:
        pinned = {
            axis: self._next((axis, id(choice)), choice) if isinstance(choice, list) else choice
            for axis, choice in part.items()
            if axis not in ("size", "sizes", "fast")
        }
        manner = {axis: pinned.pop(axis) for axis in _MANNER if axis in pinned}
        # The drawn choices give way if they spoil what is pinned, or cost too much.
        for count in sorted({len(wanted), len(wanted) // 2, len(wanted) // 4, 0}, reverse=True):
            others = dict(islice(wanted.items(), count))
            try:
                line = self._with_manner(self._product(pinned, size, others), manner)
            except Unsupported as reason:
                self._refusal = reason
                continue
            if not sizes.meets(line.product.size, part.get("sizes", ())):
                self._refusal = Unsupported("the kernel takes none of the sizes in question")
                return None
            line = self._priced(line, cap, screen)
            largest = max(x.extent for x in line.product.layouts.values())
            fits = largest <= _MOST_ELEMENTS or (not others and ("size" in part or self.given))
            if fits and self.prices.of(line) <= cap * LAUNCHES[manner.get("history", Line.history)]:
                return line
            self._refusal = Unsupported(TOO_SLOW)
        return None

    def _product(self, pinned: Recipe, size: Size, wanted: Recipe) -> Line:
        line = self.fit.mix({**pinned, "size": size}, wanted)
        assert line.recipe is not None
        axes, defaults = self.fit.operation.axes, self.fit.defaults
        chosen = [x for x in pinned if x in axes and pinned[x] != defaults.get(x, axes[x][0])]
        # As padding to 64 does at a side of 64, or alpha beside a call that has none.
        for axis in chosen:
            others = {name: x for name, x in line.recipe.items() if name != axis}
            if self.fit.build(others) == line.product:
                raise Unsupported(f"the kernel takes no problem in which {axis} would matter")
        return line

    def _with_manner(self, line: Line, pinned: Mapping[str, Any]) -> Line:
        """With its values, memory and history. Those that have no meaning for it are not drawn."""
        line = replace(line, **pinned, data=self.random.randrange(1, 10_000))
        if reason := meaningless(line, self.fit.arithmetic):
            raise Unsupported(reason)
        if line.memory is not MemoryKind.GUARDED:
            return line
        for axis, choices in (("values", _VALUES), ("history", _HISTORIES)):
            if axis not in pinned and (choice := self._next(axis, choices)) is not choices[0]:
                other = replace(line, **{axis: choice})
                line = line if meaningless(other, self.fit.arithmetic) else other
        return line

    def _priced(self, line: Line, cap: float, screen: bool) -> Line:
        if screen and can_be_picked(line):
            return replace(line, picked=True)
        if self.random.random() < _GUARDED and self.prices.of(line) <= min(cap, 30 * OVERHEAD):
            return line
        return self.prices.economical(line)

    def _near(self, lead: Line) -> tuple[Size, Recipe]:
        """Likely the same kernel, or its sibling: with other tails, or one other choice."""
        assert lead.recipe is not None
        random, sides = self.random, list(lead.product.size)
        for side in random.sample(range(3), random.randint(1, 2)):
            step = random.choice((1, 8, 8, 8, 8)) * random.choice((-1, 1))
            step *= random.randint(1, max(sides[side] // random.choice((32, 256)), 4))
            sides[side] = max(sides[side] + step, 1)
        wanted = {axis: choice for axis, choice in lead.recipe.items() if axis != "size"}
        if (offered := offers(self.fit)) and random.random() < 0.5:
            axis = random.choice(list(offered))
            wanted[axis] = random.choice(offered[axis]).choice
        m, n, k = sides
        return self.fit.snap((m, n, k)), wanted


@cache
def _ordered(fit: Fit) -> set[str]:
    """The axes of the factors that may lie by row or by column."""
    factors = fit.build({"size": fit.snap(sizes.PLAIN_SIZE)}).operands
    found = offers(fit).items()
    return {
        axis
        for axis, some in found
        if axis in factors and factors[axis].along and {ROW, COLUMN} & {x.choice for x in some}
    }


@cache
def _priced(prices: Prices, conditions: tuple[str, ...]) -> dict[sizes.Classes, float]:
    """Each mix of classes at the price of a usual size within it."""
    priced = {}
    for mix in sizes.classes_within(conditions):
        m, n, k = (min(round(1.4 * low), high) for low, high in mix)
        if max(m * n, m * k, k * n) <= _MOST_ELEMENTS:
            priced[mix] = prices.of_size((m, n, k))
    return priced
