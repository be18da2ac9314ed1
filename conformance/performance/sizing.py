"""The problems to time, sized for the device."""

from functools import cache
from typing import Any

import numpy as np

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.space.fitting import fit
from xconform.conformance.engine.verdicts import Failure, Unsupported
from xconform.conformance.performance.bench import Bench
from xconform.conformance.performance.timers import seconds_of
from xconform.devices import Device
from xconform.kernels import DType, Kernel, Problem
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operation import Product, Size
from xconform.kernels.operations import Backward, Fused, GroupedBackward

COUNTED_ELSEWHERE = (Fused, Backward, GroupedBackward)
"""A recording has these as the dense or grouped products that they are made of."""
_SMALLEST = 64
_SIDES = {"discrete": 2048, "integrated": 1024}
_NOMINAL_SECONDS = 0.005
_SLOW_SECONDS = 0.015  # twice the side would take eight times this
_SLOWEST_GIVEN_SECONDS = 5
_MODEST = {"discrete": (1024, 0.05), "integrated": (512, 0.05)}  # the most of each
_BYTES_AN_ELEMENT = 128  # the operands of all the problems of a case, with room to spare


def is_emulated(device: Device, dtype: DType) -> bool:
    """A narrow type with no matrix units, for which no library promises any speed."""
    return dtype.itemsize < 4 and dtype not in device.facts.matrix_units


def is_on_host(device: Device) -> bool:
    """Whether it computes on the host's own cores and memory."""
    return device.facts.kind in ("cpu", "software")


@cache
def side(device: Device, kernel: Kernel, dtype: DType) -> int:
    """The side of a cube that keeps the device busy for a millisecond or a few.

    It follows from stated facts, so that a baseline's ratios are for the same problems on every
    machine. Only a kernel that is far slower than its device gets less.
    """
    facts, pace = device.facts, kernel.pace(dtype)
    wanted = (_NOMINAL_SECONDS * pace.gflops * 1e9 / 2) ** (1 / 3)
    if facts.kind in _SIDES and not facts.stand_in:
        wanted = _SIDES[facts.kind] * (2 if dtype in facts.matrix_units else 1)
    wanted = min(wanted, (facts.memory / _BYTES_AN_ELEMENT) ** 0.5)
    bench, found = Bench(device, np.random.default_rng(0)), _SMALLEST
    while 2 * found <= wanted:
        if not pace.compile and _is_slow(bench, kernel, dtype, found):
            break
        found *= 2
    return found


def _is_slow(bench: Bench, kernel: Kernel, dtype: DType, length: int) -> bool:
    try:
        problem = favourite(kernel, dtype, (length, length, length))
    except Unsupported:
        return False
    try:
        job = bench.job(kernel, problem)
    except Failure:  # so this size is taken, and the case that times it reports the problem
        return True
    return all(seconds_of(bench.device, job) > _SLOW_SECONDS for _ in range(2))


def favourite(kernel: Kernel, dtype: DType, size: Size) -> Any:
    """A plain problem. Matrix units read the types of 8 and 32 bits only along K."""
    found = fit(kernel, dtype)
    along_k = dtype.itemsize == 1 or dtype is DType.TF32
    return found.mix({"size": found.snap(size)}, {"b": COLUMN} if along_k else {}).product


def cube(device: Device, kernel: Kernel, dtype: DType) -> Problem:
    length = side(device, kernel, dtype)
    problem: Problem = favourite(kernel, dtype, (length, length, length))
    return problem


def modest_size(case: Case) -> Size:
    """Large enough to hide a launch, and small enough for a path that is a hundred times slower."""
    facts = case.device.facts
    length, seconds = _MODEST.get(facts.kind, (256, 0.005))
    length *= 2 if facts.kind == "discrete" and case.fit.operation is Problem else 1
    while length > _SMALLEST and (
        length**2 * _BYTES_AN_ELEMENT > facts.memory
        or case.pace.seconds(case.fit.plain(length, length, length)) > seconds
    ):
        length //= 2
    return case.fit.snap((length, length, length))


def is_given(case: Case) -> bool:
    return bool(case.settings.shapes or case.settings.recorded)


def usual_sizes(case: Case) -> list[Size]:
    """A cube, and the two shapes of a transformer's MLP."""
    s = side(case.device, case.kernel, case.dtype)
    sizes = [(s, s, s), (s // 2, 2 * s, s // 2), (s // 2, s // 2, 2 * s)]
    if case.settings.level == "full":
        sizes += [(s // 2, s // 2, s // 2), (2 * s, s // 2, s // 2), (2 * s, 2 * s, s)]
    return sizes[:1] if case.kernel.pace(case.dtype).compile else sizes


def is_affordable(case: Case, problem: Product) -> bool:
    return case.pace.seconds(problem) - case.pace.each_compile < _SLOWEST_GIVEN_SECONDS


def problems(case: Case, sizes: list[Size] | None = None) -> list[Problem]:
    """Those of `--shape` that the kernel takes, or else plain ones of `sizes` or the usual."""
    kernel, dtype, settings = case.kernel, case.dtype, case.settings
    dense = (line.product for line in settings.recorded if type(line.product) is Problem)
    found = [p for p in dense if p.dtype is dtype and not kernel.refuses(p)]
    refusal = Unsupported(f"--shape has no product in {dtype} for it to time")
    for size in settings.shapes if is_given(case) else sizes or usual_sizes(case):
        try:
            found.append(
                case.fit.problem({"size": size})
                if is_given(case)
                else favourite(kernel, dtype, size)
            )
        except Unsupported as reason:
            refusal = reason
    if not (found := [problem for problem in found if problem.flops]):
        raise refusal
    found = [problem for problem in found if is_affordable(case, problem)]
    if not found:
        raise Unsupported(f"a call would take this kernel over {_SLOWEST_GIVEN_SECONDS} s")
    return found
