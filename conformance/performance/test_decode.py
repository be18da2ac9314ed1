"""One row times a large weight, where memory and not arithmetic sets the speed."""

from dataclasses import replace
from functools import partial

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.performance import limits, sizing
from xconform.conformance.performance.layers import bytes_of
from xconform.conformance.performance.trial import timing
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.dtypes import MOST_USED

_WIDEST = 4096


@requirement("performance.decode", dtypes=MOST_USED, skips_reference=True)
def test_decode(case: Case) -> None:
    """One row times a weight that is in no cache uses a fair share of the memory's bandwidth."""
    pool = limits.pool_bytes(case.device, case.settings.level)
    is_held = case.kernel.origin == "vendor" and not sizing.is_emulated(case.device, case.dtype)
    with timing(case) as trial:
        side = min(8 * sizing.modest_size(case)[0], _WIDEST)
        problem = case.fit.mix({"size": case.fit.snap((1, side, side))}, {"b": COLUMN}).product
        # The copy counts as the share of such products that would move as many bytes.
        flops = round(problem.flops * pool / bytes_of(problem))
        copy = replace(limits.copy_job(case.device, pool), flops=flops)
        job = partial(trial.bench.cold_job, case.kernel, problem, pool)
        trial.against(problem, copy, trial.threshold("bandwidth") if is_held else 0, job=job)
