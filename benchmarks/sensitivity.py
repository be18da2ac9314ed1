"""How often `--against` catches a planted slowdown, and how often it blames a kernel unjustly.

python benchmarks/sensitivity.py --device=cuda --dtype=bf16 --slowdown=1.05 --min-ratio=0.98
python benchmarks/sensitivity.py --device=cpu --slowdown=2 --min-ratio=0.7 --sound=50 --busy=2
"""

import argparse
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

from threadpoolctl import threadpool_limits

from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.case import Case, Spec
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.verdicts import Inconclusive
from xconform.conformance.performance import sizing
from xconform.conformance.performance.timers import Job
from xconform.conformance.performance.trial import Trial, timing
from xconform.conformance.performance.yardsticks import AGAINST
from xconform.devices import registry
from xconform.kernels import DType, Problem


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


def tally(spec: Spec, problem: Problem, jobs: tuple[Job, Job], least: float, count: int) -> None:
    verdicts: Counter[str] = Counter()
    ratios = []
    for seed in range(count):
        case, verdict = Case(spec, Settings(seed=seed, min_ratio=least)), "pass"
        try:
            with timing(case, polish=0.5) as trial:
                trial.against(problem, jobs[1], least, job=jobs[0])
        except Inconclusive:
            verdict = "inconclusive"
        verdicts["fail" if case.findings else verdict] += 1
        ratios.append(trial.ratios[0].value)
    spread = f"{median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
    print(f"  {dict(verdicts)}, ratio {spread}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", type=DType.parse, default=DType.F32)
    parser.add_argument("--slowdown", type=float, required=True)
    parser.add_argument("--min-ratio", type=float, required=True)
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
    with ExitStack() as stack:
        for _ in range(given.busy):
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        print(f"{device.facts.name}, {kernel.name} {given.dtype} {problem}")
        print(f"{given.slowdown:g} times as slow:")
        tally(spec, problem, (slow, job), given.min_ratio, given.planted)
        print("against itself:")
        tally(spec, problem, (job, job), given.min_ratio, given.sound)


if __name__ == "__main__":
    main()
