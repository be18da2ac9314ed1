"""A few rows times a large weight, where memory and not arithmetic sets the speed."""

from dataclasses import replace
from functools import partial

import numpy as np

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.judge.real import figure
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.performance import sizing
from xconform.conformance.performance.timers import Job
from xconform.conformance.performance.trial import Trial, timing
from xconform.devices import Device
from xconform.kernels import DType
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.dtypes import MOST_USED
from xconform.kernels.operation import Product
from xconform.kernels.operations import Quantized

_POOL = 2**27  # bytes: more than the caches that one core or one GPU can use, with few exceptions
_ROWS = {"quick": (1, 16), "full": (1, 2, 4, 8, 16, 32)}
_WIDEST = 4096


@requirement("performance.decode", dtypes=MOST_USED, skips_reference=True)
def test_decode(case: Case) -> None:
    """A few rows times a weight that is in no cache use a fair share of the memory's bandwidth."""
    _decode(case, {"b": COLUMN}, held=not sizing.is_emulated(case.device, case.dtype))


@requirement(
    "performance.decode.quantized", operation=Quantized, dtypes=Quantized.dtypes, level="full"
)
def test_decode_quantized(case: Case) -> None:
    """A few rows times integer weights are right, and their use of the bandwidth is measured."""
    _decode(case, {"group": 128}, held=False)


def _decode(case: Case, wanted: dict[str, object], held: bool) -> None:
    pool = min(_POOL * (4 if case.settings.level == "full" else 1), case.device.facts.memory // 16)
    with timing(case) as trial:
        side = min(8 * sizing.modest_size(case)[0], _WIDEST)
        copy = _copy(case.device, pool)
        slow = case.settings.level == "quick" and not held
        for rows in _ROWS[case.settings.level][: 1 if slow else None]:
            size = case.fit.snap((rows, side, side))
            if case.fit.takes({"size": size}):
                least = held and rows == 1 and case.kernel.origin == "vendor"
                problem = case.fit.mix({"size": size}, wanted).product
                _time(trial, problem, copy, pool, least * trial.threshold("bandwidth"))


def _time(trial: Trial, problem: Product, copy: Job, pool: int, least: float) -> None:
    """The copy counts as the share of such products that would move as many bytes."""
    case, operands = trial.case, problem.operands.values()
    moved = sum(x.layout.size * x.dtype.itemsize for x in operands)
    yardstick = replace(copy, flops=round(problem.flops * pool / moved))
    job, before = partial(trial.bench.cold_job, case.kernel, problem, pool), len(trial.ratios)
    trial.against(problem, yardstick, least, job=job)
    for ratio in trial.ratios[before:]:
        case.subject.record_most("memory GB/s", figure(pool / ratio.yardstick_seconds / 1e9))
        case.measurements[f"share of bandwidth, M = {problem.m}"] = figure(ratio.value)


def _copy(device: Device, pool: int) -> Job:
    """Reads half of `pool` bytes and writes the other half."""
    name, data = "a copy of as many bytes", np.ones(pool // 8, np.float32)
    if device.facts.kind in ("cpu", "software"):
        return Job(name, partial(np.copyto, data.copy(), data), 0, on_host=True)
    target, source = (device.allocate(DType.F32, data.size) for _ in range(2))
    device.upload(source, data)
    device.copy(target, source)
    return Job(name, partial(device.copy, target, source), 0)
