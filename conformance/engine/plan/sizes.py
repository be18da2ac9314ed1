"""Sizes (M, N, K), drawn as a class and a remainder for each side."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from random import Random

from xconform.kernels.operation import Size
from xconform.reports.model.conditions import Profile, Span, relation_of, span_of

PLAIN_SIZE = (64, 128, 96)

CLASSES = (
    *((1, 1), (2, 8), (9, 32), (33, 128), (129, 512), (513, 2048), (2049, 8192)),
    *((8193, 2**16), (2**16 + 1, 2**18), (2**18 + 1, 2**20), (2**20 + 1, 2**22)),
    (2**22 + 1, 2**23 + 2**20),
)
"""The least and the greatest length in each. Libraries choose their kernel by such ranges, and the
last ones are past what a 16-bit index, or a launch grid of tiles, can hold."""
TILES = (8, 16, 32, 64, 128, 256)

Classes = tuple[tuple[int, int], ...]
"""One for each of M, N and K."""

# These shares were tuned with benchmarks/coverage.py.
_EQUAL_SIDES = 0.1  # of draws in which two sides are made equal
_FAST_SIDES = 0.9  # of the sides of a draw on the fast paths that are a multiple of 8
_THRIFTS = (1, 4, 12)
_EMPTY = 0.02  # how often a class with a side of 0 comes, beside one without
_LONG, _LONGEST = 5.0, 0.2  # the same, with a side past 2^13 and with one past 2^18
_ANOTHER_LONG_SIDE = 0.4  # the same, for each side past 512 but the first: such mixes are many
_SHORT = 32  # up to which any length is as likely as another, since each may have its own code
_TRIES = 30


def side(random: Random, low: int, high: int, fast: bool, thrift: float = 1) -> int:
    """A length in a class: whole tiles, one over or under, a multiple of 8, or any.

    The greater the `thrift`, the nearer it tends to be to the least of the class.
    """
    length = round(low * (high / low) ** random.random() ** thrift) if low else 0
    tiles = [tile for tile in TILES if tile <= high and tile <= 2 * length]
    if not tiles or (high <= _SHORT and not fast and random.random() < 0.5):
        return random.randint(low, high) if high <= _SHORT else length
    tile = random.choice(tiles)
    whole = -(-max(length - tile // 2, low - 1, 1) // tile) * tile
    power = 1 << (length - 1).bit_length()
    eights = -(-length // 8) * 8
    if fast and random.random() < _FAST_SIDES:
        lengths = [whole, whole, power, eights]
    else:
        lengths = [whole, power, eights, whole + 1, whole + 1, whole - 1]
        lengths += [whole + random.choice((2, 4)), *[length + random.randrange(tile)] * 4]
    chosen = random.choice(lengths)
    if chosen == low - 1:
        chosen += tile
    return chosen if low <= chosen <= high else length


def size_in(random: Random, classes: Classes, fast: bool, conditions: Sequence[str]) -> Size | None:
    """A size of those classes that meets `conditions`, if one is found."""
    for _ in range(_TRIES):
        sides = [side(random, low, high, fast, random.choice(_THRIFTS)) for low, high in classes]
        if random.random() < _EQUAL_SIDES:
            first, second, third = random.sample(range(3), 3)
            sides[first] = sides[second] = min(sides[first], sides[second])
            if random.random() < 0.3:
                sides[first] = sides[second] = sides[third] = min(sides)
        for relation in filter(None, map(relation_of, conditions)):
            if relation.sign == "=":
                sides["MNK".index(relation.right)] = sides["MNK".index(relation.left)]
        m, n, k = sides
        if meets((m, n, k), conditions):
            return m, n, k
        fast = fast and random.random() < 0.5
    return None


def meets(size: Size, conditions: Sequence[str]) -> bool:
    return not conditions or Profile((*size, 1), frozenset()).meets(conditions)


def classes_within(conditions: Sequence[str]) -> list[Classes]:
    """Each mix of classes that `conditions` leave, cut down to their limits."""
    spans = [span for span in map(span_of, conditions) if span]
    each = []
    for name in "MNK":
        own = [Span(name), *(span for span in spans if span.name == name)]
        least, most = max(x.least for x in own), min(x.most for x in own)
        cut = ((max(low, least), min(high, most)) for low, high in ((0, 0), *CLASSES))
        each.append([(low, high) for low, high in cut if low <= high])
    # What an empty product does, it does at any size of its other sides.
    mixes = product(*each)
    return [mix for mix in mixes if all(low for low, _ in mix) or max(mix)[0] <= CLASSES[4][0]]


def in_turn(
    random: Random, mixes: Sequence[Classes], rate: Callable[[Classes], float]
) -> Iterator[Classes]:
    """Each mix again and again at its own rate, so that none comes twice before its like has come.

    Independent draws would leave a third of the mixes out while others came three times.
    """
    periods = [1 / (rate(mix) * _rarity(mix)) for mix in mixes]
    due = [(random.random() * period, place) for place, period in enumerate(periods)]
    heapq.heapify(due)
    while due:
        time, place = due[0]
        heapq.heapreplace(due, (time + periods[place], place))
        yield mixes[place]


def _rarity(mix: Classes) -> float:
    if min(mix)[0] == 0:
        return _EMPTY
    long_sides = sum(low > CLASSES[4][1] for low, _ in mix)
    longest = max(mix)[0]
    rarity = _LONGEST if longest > CLASSES[8][1] else _LONG if longest > CLASSES[6][1] else 1.0
    return rarity * _ANOTHER_LONG_SIDE ** max(long_sides - 1, 0)


def skinny(k: int) -> list[Size]:
    """Each has kernels of its own in most libraries, with their own arithmetic and state."""
    return [(1, 264, k), (264, 1, k), (8, min(k, 1024), min(k, 1024))]
