"""What a kernel is timed against."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from heapq import nlargest
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.performance.sizing import cube, is_emulated, is_on_host
from xconform.conformance.performance.timers import Job, seconds_of
from xconform.conformance.performance.trial import Trial
from xconform.devices import Device
from xconform.devices.files import LoadError, names_code
from xconform.devices.user_kernel import find_kernel
from xconform.kernels import DType, Kernel, Layout, Problem
from xconform.kernels.operation import Product

AGAINST = "performance.against"
# On a busy machine a rough time may be off by a third, so the closest are compared in turns.
_FINALISTS, _ROUGHLY = 3, 0.66


@cache
def named_kernel(device: Device, text: str) -> Kernel:
    """The kernel of `--against`. Raises `LoadError`."""
    offered = {kernel.name: kernel for kernel in device.kernels()}
    kernel = find_kernel(device, text) if names_code(text) else offered.get(text.strip().lower())
    if kernel is None:
        choices = f"{', '.join(offered)} or FILE.py:NAME"
        raise LoadError(f"{device.type} has no kernel {text!r}; choose from {choices}")
    if kernel.interpreted:
        raise LoadError(f"{kernel.name} is interpreted on {device.type}, so it is not timed")
    return kernel


def peers(trial: Trial) -> list[Kernel]:
    """The device's other kernels that are cheap to time, the most trusted first."""
    case = trial.case
    return [
        kernel
        for kernel in case.device.kernels()
        if kernel is not case.kernel and not (kernel.interpreted or kernel.pace(case.dtype).compile)
    ]


def library(trial: Trial) -> Kernel | None:
    """The vendor's library, unless that is what is being timed."""
    others = [] if trial.case.kernel.origin == "vendor" else peers(trial)
    return next((kernel for kernel in others if kernel.origin == "vendor"), None)


def peer_job(trial: Trial, kernel: Kernel, problem: Any) -> Job | None:
    """None if the kernel refuses or fails: its own cases report that."""
    with suppress(Exception):
        return None if kernel.refuses(problem) else trial.bench.job(kernel, problem)
    return None


def host_job(trial: Trial, problem: Problem) -> Job | None:
    """NumPy's BLAS, for a device that computes on the host's cores too."""
    device, dtype = trial.case.device, problem.dtype
    if not is_on_host(device) or dtype not in (DType.F32, DType.F64):
        return None
    a, b = (trial.bench.operand(name, problem.layouts[name], dtype)[1] for name in "ab")
    launch = partial(np.matmul, a, b, out=np.empty(problem.out.shape, dtype.numpy))
    return Job("NumPy", launch, problem.flops, on_host=True)


def ways_round(trial: Trial, problem: Product) -> Iterator[Job]:
    """The device's other calls that give the result. What they are made of has rows of its own."""
    for way in trial.case.device.ways_round(problem):
        with suppress(Exception):
            yield trial.bench.job(way, problem)


def ceiling(trial: Trial, problems: Sequence[Problem]) -> Job:
    """The most flops a second that the device is seen to do in this dtype.

    One cube does not show that. A library may be several times faster in another layout, or on
    other sizes, so the kernel's own `problems` are among the candidates.
    """
    device, kernel = trial.case.device, trial.case.kernel
    cubes = list(filter(None, _cubes(trial)))
    if not cubes:
        raise Unsupported(
            f"none of the device's own kernels gives a right answer in {trial.case.dtype}"
        )
    jobs = chain(cubes, filter(None, (peer_job(trial, kernel, one) for one in problems)))
    rated = ((job.flops / seconds_of(device, job), job) for job in jobs)
    (top, best), *others = nlargest(_FINALISTS, rated, key=itemgetter(0))
    for rate, job in others:
        if rate > _ROUGHLY * top and trial.measure(job, best)[0].value > 1:
            best = job
    return replace(best, name=f"the ceiling ({best.name})")


def _cubes(trial: Trial) -> Iterator[Job | None]:
    """On each of the device's kernels, with B in both orders. With no matrix units, widened too."""
    device, kernel, dtype = trial.case.device, trial.case.kernel, trial.case.dtype
    for other in [*peers(trial), *[kernel] * (kernel in device.kernels())]:
        with suppress(Exception):
            problem = cube(device, other, dtype)
            by_column = Layout.dense(problem.n, problem.k).transposed()
            for b in dict.fromkeys([problem.b, by_column]):
                yield peer_job(trial, other, replace(problem, b=b))
            if device.facts.kind == "cpu":
                yield host_job(trial, problem)
            if other.origin == "vendor" and is_emulated(device, dtype):
                yield from ways_round(trial, problem)
