"""How often a planted slowdown is caught, and how often a kernel is blamed unjustly.

python benchmarks/sensitivity.py --device=cuda --dtype=bf16 --slowdown=1.02 --min-ratio=0.99
python benchmarks/sensitivity.py --device=cuda --dtype=bf16 --slowdown=1.03
python benchmarks/sensitivity.py --device=cpu --slowdown=2 --min-ratio=0.7 --sound=50 --busy=2

With --min-ratio the verdict is that of --against. Without, it is that of a baseline which holds the
speed of `performance.relative`, and each trial has a baseline of its own.
"""

import argparse
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

from threadpoolctl import threadpool_limits

from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.subject import Spec
from xconform.conformance.engine.verdicts import Inconclusive
from xconform.conformance.performance import sizing
from xconform.conformance.performance.timers import Job
from xconform.conformance.performance.trial import Trial, timing
from xconform.conformance.performance.yardsticks import AGAINST, host_job, peer_job, peers
from xconform.devices import registry
from xconform.kernels import DType, Problem
from xconform.reports.gate import records
from xconform.reports.model.results import CaseRecord


def slowed(trial: Trial, job: Job, factor: float) -> Job:
    """`job` run several times or, for a fraction more, followed by a sleep on the device."""
    if factor.is_integer():
        return replace(job, launch=lambda: [job.launch() for _ in range(int(factor))])
    streams = trial.case.device.streams
    assert streams, "a fractional slowdown needs the backend's sleep"
    stream, pause = streams.default(), 0.0
    slow = replace(job, launch=lambda: (job.launch(), streams.hold(stream, pause)))
    for _ in range(4):  # the sleep has a launch of its own, which counts too
        ratio = trial.measure(slow, job)[0]
        pause = max(pause + (factor - 1 / ratio.value) * ratio.yardstick_seconds, 0)
    return slow


def against(spec: Spec, problem: Problem, job: Job, sound: Job, least: float, seed: int) -> str:
    case = Case(spec, Settings(seed=seed, min_ratio=least))
    try:
        with timing(case, polish=0.5) as trial:
            trial.against(problem, sound, least, job=lambda: job)
    except Inconclusive:
        return "inconclusive"
    return "fail" if case.failures else "pass"


def baseline(spec: Spec, problem: Problem, job: Job, sound: Job, other: Job, seed: int) -> str:
    def timed(one: Job) -> CaseRecord:
        case = Case(spec, Settings(seed=seed))
        with timing(case, polish=1.5) as trial:
            trial.against(problem, other, 0, job=lambda: one)
            trial.record_speed()
        return CaseRecord(
            id="", requirement="", device="", status="pass", measurements=case.measurements
        )

    old = records.Record(device="", speed={"": records.speed_of(timed(sound), "")})
    return next(
        (x.kind.name.lower() for x in records.slower(old, {"": timed(job)}, "", None)), "pass"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", type=DType.parse, default=DType.F32)
    parser.add_argument("--slowdown", type=float, required=True)
    parser.add_argument("--min-ratio", type=float)
    parser.add_argument("--planted", type=int, default=20, help="trials with the slowdown")
    parser.add_argument("--sound", type=int, default=100, help="trials without it")
    parser.add_argument("--busy", type=int, default=0, help="processes that spin meanwhile")
    given = parser.parse_args()
    device = registry.open_device(given.device)
    kernel = device.kernels()[0]
    threadpool_limits(1)
    spec = Spec(catalogue()[AGAINST], device, device.type, kernel, given.dtype)
    trial, problem = Trial(Case(spec, Settings()), 0.5), sizing.cube(device, kernel, given.dtype)
    job = trial.job(problem)
    slow = slowed(trial, job, given.slowdown)
    verdict, rest = against, given.min_ratio
    if not given.min_ratio:
        others = (peer_job(trial, one, problem) for one in peers(trial))
        verdict, rest = baseline, next(filter(None, others), None) or host_job(trial, problem)
    with ExitStack() as stack:
        for _ in range(given.busy):
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        print(f"{device.facts.name}, {kernel.name} {given.dtype} {problem}")
        print(f"the planted ratio is {trial.measure(slow, job)[0].value:.3f}")
        for name, one, count in (("planted", slow, given.planted), ("sound", job, given.sound)):
            verdicts = Counter(verdict(spec, problem, one, job, rest, x) for x in range(count))
            print(name, dict(verdicts), flush=True)


if __name__ == "__main__":
    main()
