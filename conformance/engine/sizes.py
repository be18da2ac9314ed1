"""Sizes (M, N, K) at which kernels change path or run off an edge."""

from itertools import product
from random import Random

from xconform.kernels.layout import round_up
from xconform.kernels.operation import Size

PLAIN_SIZE = (64, 128, 96)


def skinny(k: int) -> list[Size]:
    """Each has kernels of its own in most libraries, with their own arithmetic and state."""
    return [(1, 264, k), (264, 1, k), (8, min(k, 1024), min(k, 1024))]


def _side(random: Random, low: int, high: int) -> int:
    """A side of about 2**low to 2**high: on a tile's edge, beside one, or anywhere."""
    power = 1 << random.randint(low, high)
    edge = random.choice((power, power, power * 3 // 4, power * 5 // 8, power * 7 // 8))
    beside = edge + random.choice((0, 0, 0, -1, -1, 1, 1, 1, 2, -2, 4, 8, 16))
    return max(2, beside if random.random() < 0.7 else random.randint(power // 2, power))


def _shuffled(random: Random, *sides: int) -> Size:
    m, n, k = random.sample(sides, 3)
    return m, n, k


def tiny(random: Random) -> Size:
    return random.randint(2, 20), random.randint(2, 20), random.randint(2, 20)


def small(random: Random) -> Size:
    return _side(random, 2, 7), _side(random, 2, 7), _side(random, 2, 7)


def even(random: Random) -> Size:
    """Any side up to 300, with no regard for tiles."""
    m, n, k = (random.randint(*random.choice(((0, 40), (1, 300)))) for _ in range(3))
    return m, n, k


def tails(random: Random) -> Size:
    """Up to thousands in one or two dimensions, and up to hundreds in all three."""
    reaches = random.choices(
        (
            ((2, 7), (2, 7), (2, 7)),
            ((8, 12), (1, 6), (1, 6)),
            ((6, 8), (6, 8), (5, 8)),
            ((8, 10), (7, 9), (1, 6)),
        ),
        weights=(10, 6, 3, 1),
    )[0]
    return _shuffled(random, *(_side(random, *reach) for reach in reaches))


def aligned(random: Random) -> Size:
    """Whole tiles, where the fast paths are; at times square, or ragged in one dimension."""
    tile = random.choice((8, 16, 16, 32, 32, 64, 64, 128))
    m, n, k = (tile * random.choice((1, 1, 1, 2, 2, 3, 4, 5)) for _ in range(3))
    ragged = _side(random, 2, 8)
    return _shuffled(random, *random.choice(((m, n, k), (m, n, k), (m, m, m), (m, n, ragged))))


def middling(random: Random) -> Size:
    """Tens to hundreds each way, each side aligned or not by itself."""
    m, n, k = (
        round_up(round(2 ** random.uniform(5, 9.3)), random.choice((1, 1, 8, 64))) for _ in range(3)
    )
    return m, n, k


def partly_aligned(random: Random) -> list[Size]:
    """Past 256 each way, in every mix of aligned and ragged sides."""
    sides = ((256, 256 + random.randrange(1, 32, 2)) for _ in range(3))
    return [(m, n, k) for m, n, k in product(*sides)][::-1]


def vectors(random: Random) -> Size:
    """One, two or all three sides are 1."""
    ones = random.choice((1, 1, 1, 1, 1, 2, 2, 3))
    sides = [_side(random, 2, random.choice((6, 8, 12))), _side(random, 2, 8)]
    m, n, k = _shuffled(random, *[1] * ones, *sides[: 3 - ones])
    return m, n, k


def empty(random: Random) -> Size:
    m, n, k = (random.choice((1, 16, 32, _side(random, 1, 7))) for _ in range(3))
    return random.choice(((m, n, 0), (m, n, 0), (m, n, 0), (0, n, k), (m, 0, k), (0, 0, 0)))


def deep(random: Random) -> Size:
    """Few outputs and a long sum, where libraries split K."""
    m, n = (random.choice((1, 8, 16, 17, 24, 32, _side(random, 1, 6))) for _ in range(2))
    return m, n, _side(random, 10, random.choice((12, 13, 14, 16)))


def long(random: Random) -> Size:
    """M or N past what a 16-bit index or a launch grid holds."""
    side, other, k = (
        2**16 + random.choice((0, 1, 17, 4464)),
        _side(random, 1, 3),
        _side(random, 1, 3),
    )
    return random.choice(((side, other, k), (other, side, k)))


def any_size(random: Random) -> Size:
    kinds = {tiny: 40, small: 50, tails: 40, aligned: 50, vectors: 30, deep: 4, empty: 4, long: 1}
    return random.choices(list(kinds), list(kinds.values()))[0](random)


def filled(random: Random) -> Size:
    """`any_size`, but never empty."""
    while 0 in (size := any_size(random)):
        pass
    return size


def sweep(random: Random) -> list[Size]:
    """Every M, N and K up to 260, then those around round binary and decimal numbers to 2^14."""
    ms, ns, ks = (random.sample(range(1, 261), 260) for _ in range(3))
    listed = list(zip(ms, ns, ks, strict=True))
    edges = [quarters << power for power in range(6, 12) for quarters in (5, 6, 7, 8)]
    edges += [300, 500, 1000, 2000, 3000, 5000, 10000]
    for side in (edge + beside for edge in edges for beside in (-1, 0, 1)):
        x, y = _side(random, 1, 5), _side(random, 1, 4)
        listed += [(side, x, y), (x, side, y), (x, y, side)]
    return random.sample(listed, len(listed))


def with_one(side: int, random: Random) -> Size:
    """That side is 1."""
    m, n, k = (1 if i == side else _side(random, 2, 8) for i in range(3))
    return m, n, k


def regimes(random: Random) -> list[Size]:
    """Each side one, a few, tens, hundreds, thousands or more, in all combinations.

    Libraries choose their kernel by these. Each comes aligned and ragged, the cheaper ones first.
    """
    classes = (
        (1,),
        (2, 4, 8),
        (16, 32, 64, 64),
        (128, 256, 256, 384, 512),
        (1024, 1280, 1536, 2048),
    )
    listed = []
    for choices in product((*classes, (4096, 6144, 8192), (16384, 32768)), repeat=3):
        m, n, k = (random.choice(sides) for sides in choices)
        listed.append((m, n, k))
        m, n, k = (x if x == 1 else x + random.randrange(1, min(x, 128), 2) for x in (m, n, k))
        listed.append((m, n, k))
    return sorted(listed, key=lambda size: _work(*size) * random.uniform(1, 8))


def _work(m: int, n: int, k: int) -> float:
    return m * n + m * k + k * n + m * n * k / 32


def large(random: Random) -> list[Size]:
    """Hundreds to thousands in several dimensions at once, where libraries take their big tiles."""

    def past(power: int) -> int:
        return (1 << power) + random.choice((1, 3, 8, 17, 2 * random.randint(1, 15) + 1))

    return [
        (512, 256, 768),
        (past(9), past(9), past(9)),
        (1024, 1024, 64),
        (past(10), past(10), past(6)),
        (past(10), past(6), past(10)),
        (past(6), past(10), past(10)),
        (past(12), past(8), past(5)),
        (past(8), past(12), past(5)),
        (past(7), past(7), past(12)),
        (128, 128, 8192),
        (4, 4096, 1024),
        (past(17), 9, 9),
        (past(11) + 256, past(11) + 256, 17),
        (1024, 1024, 1024),
        (past(10), past(10), past(10)),
        (past(12), past(12), 9),
        (2048, 2048, 2048),
        (past(11), past(11), past(11)),
    ]
