"""What the host pays: for each launch, and for each wait in a real workload."""

from dataclasses import replace
from functools import partial

import numpy as np

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.effort import is_second
from xconform.conformance.engine.judge.real import figure, relative_l2, worst_row_cosine
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure, Unsupported
from xconform.conformance.performance import sizing
from xconform.conformance.performance.encoder import Encoder
from xconform.conformance.performance.timers import Job
from xconform.conformance.performance.trial import timing
from xconform.kernels.dtypes import MOST_USED

_HOST_CALLS, _INPUTS = 100, 5
_FULL_SIZE_FROM = 2048  # the side of the device's cube
_SHRINKS = {1024: 4, 512: 8}
_SMALLEST_SHRINK, _SECOND_SHRINK = 16, 4


@requirement("performance.launch", per="kernel")
def test_launch(case: Case) -> None:
    """The vendor's library launches a tiny product quickly; other kernels are measured."""
    tiny = np.ones((16, 16), np.float32)

    def host_calls() -> None:
        for _ in range(_HOST_CALLS):
            np.matmul(tiny, tiny)

    # Launching is the host's work, so the yardstick is the host's speed.
    host = Job(f"{_HOST_CALLS} tiny NumPy products", host_calls, 0, on_host=True, per_call=True)
    with timing(case, polish=0.2) as trial:
        least = trial.threshold("launch") if case.kernel.origin == "vendor" else 0
        trial.against(case.fit.plain(32, 32, 32), host, least)
        if trial.ratios:
            case.measurements["launch seconds"] = figure(trial.ratios[0].seconds)


@requirement("performance.workload", dtypes=MOST_USED)
def test_workload(case: Case) -> None:
    """The GEMMs of a ViT-L encoder stay accurate, and fast enough when cut into 73 parts."""
    if sizing.is_emulated(case.device, case.dtype):
        raise Unsupported(f"with no matrix units for {case.dtype}, it would take too long")
    if case.fit.plain(512, 512, 512).out_dtype is not case.dtype or case.fit.defaults.keys() & {
        "a",
        "b",
    }:
        raise Unsupported("each product feeds the next, so inputs and output must be alike")
    with timing(case) as trial:
        side = sizing.side(case.device, case.kernel, case.dtype)
        shrink = 1 if side >= _FULL_SIZE_FROM else _SHRINKS.get(side, _SMALLEST_SHRINK)
        if case.settings.level == "quick" and is_second(case.spec, case.kernel):
            shrink = max(shrink, _SECOND_SHRINK)
        encoder = Encoder(case, shrink)
        case.measurements.update({"tokens": encoder.tokens, "width": encoder.width})
        _assert_accurate(case, encoder)
        flops = sum(call.problem.flops for _, call in encoder.calls)
        whole = Job("one submission", partial(encoder.repeat, False), flops, on_host=True)
        parts = replace(whole, name="73 parts", launch=partial(encoder.repeat, True))
        trial.against(encoder.problems["up"], whole, trial.threshold("parts"), job=lambda: parts)
        for ratio in trial.ratios:
            case.measurements["seconds whole"] = figure(ratio.yardstick_seconds)
            case.measurements["seconds in parts"] = figure(ratio.seconds)


def _assert_accurate(case: Case, encoder: Encoder) -> None:
    shape = (encoder.tokens, encoder.patch)
    inputs = [case.rng.standard_normal(shape).astype(case.dtype.numpy) for _ in range(_INPUTS)]
    for patches, expected in zip(inputs, encoder.expected(inputs), strict=True):
        case.subject.note("the encoder")
        got = encoder.run(patches)
        if not (error := relative_l2(got, expected)) <= encoder.bound():
            raise Failure(
                f"after {len(encoder.calls)} products the relative L2 error is {error:.2g}, "
                f"expected at most {encoder.bound():.2g}"
            )
        case.subject.record_most("relative L2", error)
        case.subject.record_least("worst-token cosine", worst_row_cosine(got, expected))
