"""The pace of a kernel that loops in Python, as all do in Triton's interpreter.

Lines of Python are counted, not timed, so that one seed gives the same problems on every machine.
"""

from __future__ import annotations

import gc
import sys
import timeit
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from math import ceil, floor, log, prod
from typing import Any

from xconform.kernels import Pace, Problem

Size = tuple[int, ...]

_SMALLEST, _WIDEST_TILE = 16, 512
_CORNERS = tuple(product((0, 1), repeat=3))


@dataclass(frozen=True, kw_only=True)
class LoopPace(Pace):
    tiles: Size
    """How far one turn of its loops goes along M, N and K; 0 where it has no loop."""
    corners: tuple[float, ...]
    """The seconds that one or two turns along each take, beyond those of `launch`."""
    loops_over_batch: bool

    def seconds(self, problem: Problem) -> float:
        sides = zip((problem.m, problem.n, problem.k), self.tiles, strict=True)
        more = [max(ceil(side / tile) - 1, 0) if tile else 0 for side, tile in sides]
        # The time of nested loops is linear in the turns of each.
        looping = sum(
            seconds * prod(x if far else 1 - x for x, far in zip(more, corner, strict=True))
            for corner, seconds in zip(_CORNERS, self.corners, strict=True)
        )
        once = self.launch + max(looping, 0)
        return (
            super().seconds(problem)
            - self.launch
            + max(problem.batches * self.loops_over_batch, 1) * once
        )


def paced(
    base: Pace, seconds_per_line: float, prepare: Callable[[Size], Any], batched: bool
) -> Pace:
    """`base`, plus the kernel's own loops. `prepare((*batch, m, n, k))()` runs such a product."""

    @cache
    def seconds(size: Size) -> float:
        run = prepare(size)
        run()  # a first call may compile
        return lines_of(run) * seconds_per_line

    least = seconds((_SMALLEST,) * 3)

    def tile_along(axis: int) -> int:
        tile = _SMALLEST
        while tile <= _WIDEST_TILE:
            if seconds(tuple(2 * tile if i == axis else _SMALLEST for i in range(3))) > least:
                return tile
            tile *= 2
        return 0

    tiles = tuple(map(tile_along, range(3)))
    sizes = [
        tuple(2 * tile * far or _SMALLEST for tile, far in zip(tiles, corner, strict=True))
        for corner in _CORNERS
    ]
    two, four = ((count, *(_SMALLEST,) * 3) for count in (2, 4))
    return LoopPace(
        gflops=base.gflops,
        launch=base.launch + least,
        tile=base.tile,
        tiles=tiles,
        corners=tuple(seconds(size) - least for size in sizes),
        loops_over_batch=batched and seconds(four) > seconds(two),
    )


def slowed(pace: Pace, problem: Problem, run: Callable[[], object]) -> Pace:
    """`pace`, unless `run` shows slow native code, such as three plain loops in C.

    This alone is timed, and so it is coarse: such a kernel would else time out on large problems.
    """
    expected = max(pace.seconds(problem), 0.001)
    if expected > 0.1 or (taken := min(timeit.repeat(run, number=1, repeat=5))) < 10 * expected:
        return pace
    return replace(pace, gflops=4.0 ** floor(log(1e-9 * problem.flops / taken, 4)))


def lines_of(run: Callable[[], object]) -> int:
    """How many lines of Python `run()` goes through."""
    count = 0

    def trace(*_: object) -> Any:
        nonlocal count
        count += 1
        return trace

    before, collecting = sys.gettrace(), gc.isenabled()
    gc.disable()  # finalizers would be counted
    sys.settrace(trace)
    try:
        run()
    finally:
        sys.settrace(before)
        if collecting:
            gc.enable()
    return count
