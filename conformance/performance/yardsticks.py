"""What a kernel is timed against."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.performance.sizing import cube
from xconform.conformance.performance.timers import Job, seconds_of
from xconform.conformance.performance.trial import Trial
from xconform.devices import Device
from xconform.devices.files import LoadError, names_code
from xconform.devices.user_kernel import find_kernel
from xconform.kernels import DType, Kernel, Problem

AGAINST = "performance.against"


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
    if device.facts.kind not in ("cpu", "software") or dtype not in (DType.F32, DType.F64):
        return None
    a, b = (trial.bench.operand(name, problem.layouts[name], dtype)[1] for name in "ab")
    launch = partial(np.matmul, a, b, out=np.empty(problem.out.shape, dtype.numpy))
    return Job("NumPy", launch, problem.flops, on_host=True)


def ceiling(trial: Trial) -> Job:
    """The fastest way that there is to multiply a cube of this dtype on the device."""
    device, kernel, dtype = trial.case.device, trial.case.kernel, trial.case.dtype
    jobs = []
    for other in [*peers(trial), *[kernel] * (kernel in device.kernels())]:
        with suppress(Exception):
            problem = cube(device, other, dtype)
            jobs.append(peer_job(trial, other, problem))
            if device.facts.kind == "cpu":
                jobs.append(host_job(trial, problem))
    if not (found := [job for job in jobs if job]):
        raise Unsupported(f"none of the device's own kernels gives a right answer in {dtype}")
    best = max(found, key=lambda job: job.flops / seconds_of(device, job))
    return replace(best, name=f"the ceiling ({best.name})")
