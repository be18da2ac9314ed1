"""Measures the pace of a kernel that states none."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations
from math import prod
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.space.fitting import fit
from xconform.devices import Device
from xconform.kernels import DType, Kernel, Pace, Problem
from xconform.kernels.operation import Product
from xconform.kernels.progress import progress

_SMALLEST, _LONG_ENOUGH, _MOST_ELEMENTS = 16, 0.004, 2**20
_BATCH = 3  # after M, N and K


@dataclass(frozen=True, kw_only=True)
class MeasuredPace(Pace):
    rates: Mapping[tuple[int, ...], float] = field(hash=False)
    """For each set of dimensions that a kernel may loop over, the seconds of a step in each."""

    def seconds(self, problem: Product) -> float:
        sides = [max(side, _SMALLEST) for side in problem.size]
        loops = (rate * prod(sides[i] for i in axes) for axes, rate in self.rates.items())
        return self.launch + problem.batches * max(loops, default=0)


@cache
def pace_of(
    device: Device, kernel: Kernel, dtype: DType, operation: type[Product] = Problem
) -> Pace:
    """The pace that the kernel states, or else one from a short measurement."""
    stated, found = kernel.pace(dtype), fit(kernel, dtype, operation)
    if not stated.assumed or stated.compile:
        return stated

    def seconds(m: int, n: int, k: int, batches: int, enough: float) -> float:
        """The best of a few tries, since a first call may compile and load only ever adds."""
        batch = {"batch": ((batches,), (batches,))} if batches > 1 else {}
        problem = found.problem({"size": found.snap((m, n, k)), **batch})
        values = problem.whole_numbers(np.random.default_rng(0), found.arithmetic)
        staged, times = Staged(device, problem, values), list[float]()
        while len(times) < 2 or (len(times) < 5 and min(times) > enough and sum(times[1:]) < 0.1):
            began = perf_counter()
            for variant in kernel.variants(problem) or [""]:  # as a check launches it
                staged.call.result, staged.call.variant = None, variant
                kernel.launch(staged.call)
            device.synchronize()
            times.append(perf_counter() - began)
            progress()
        return min(times)

    launch, rates, least = stated.launch, {}, found.snap((_SMALLEST, _SMALLEST, _SMALLEST))
    loops = [axes for count in (1, 2, 3) for axes in combinations(range(3), count)]
    with threadpool_limits(1):  # on a busy machine, threads stall at their barriers
        with suppress(Exception):  # here and below: the cases will tell of a size that it fails on
            launch = seconds(*least, 1, enough=0)
        for axes in (*loops, (_BATCH,)) if "batch" in operation.axes else loops:
            sides, taken, enough = [*least, 1], 0.0, _LONG_ENOUGH + 3 * launch
            with suppress(Exception):
                while taken <= enough and prod(sorted(sides[:3])[1:]) * sides[3] < _MOST_ELEMENTS:
                    sides = [
                        x * (4 if len(axes) == 1 else 2) ** (i in axes) for i, x in enumerate(sides)
                    ]
                    taken = seconds(sides[0], sides[1], sides[2], sides[3], enough)
                    steps = prod(sides[i] for i in axes)
                    rates[() if _BATCH in axes else axes] = max(taken - launch, 0) / steps
    return MeasuredPace(gflops=stated.gflops, launch=launch, rates=rates)
