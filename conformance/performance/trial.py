"""The comparisons of one case: measures them, records them, and gives the verdicts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import geometric_mean

from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.verdicts import Failure, Inconclusive, Unsupported, Untimed
from xconform.conformance.performance.bench import Bench
from xconform.conformance.performance.ratio import FEWEST_ROUNDS, Ratio, measure
from xconform.conformance.performance.thresholds import threshold
from xconform.conformance.performance.timers import Job, Timer, figure, timer_for
from xconform.kernels.operation import Product

_PATIENCE, _PATIENCE_WHEN_ASKED = 3.0, 12.0  # seconds


@contextmanager
def timing(case: Case, polish: float = 0.0) -> Iterator[Trial]:
    """`polish` is the seconds that each ratio may take beyond what its verdict needs."""
    if case.kernel.interpreted:
        raise Unsupported("interpreted kernels are not timed")
    trial = Trial(case, polish)
    # Threads that meet at a barrier lose a time slice whenever one of them is descheduled, so on
    # a shared machine a library's time would count its barriers and not its work.
    with case.device.using_threads(1):
        yield trial
    if not case.problems:
        raise Unsupported("the kernel takes none of the problems that would be compared")
    if trial.doubts:
        raise Inconclusive(trial.doubts[0])


class Trial:
    def __init__(self, case: Case, polish: float = 0.0) -> None:
        self.case, self.polish = case, polish
        self.bench = Bench(case.device, case.rng, watches=case.kernel.origin == "user")
        self.ratios: list[Ratio] = []
        self.doubts: list[str] = []

    def threshold(self, name: str) -> float:
        return threshold(name, self.case.device.type, self.case.settings.thresholds)

    def job(self, problem: Product) -> Job:
        return self.bench.job(self.case.kernel, problem)

    def against(
        self,
        problem: Product,
        yardstick: Job | Callable[[], Job],
        least: float,
        excuse: Callable[[], float] = lambda: 1.0,
        job: Callable[[], Job] | None = None,
    ) -> None:
        """Require that the kernel on `problem`, or `job`, has `least` of the yardstick's speed.

        With a `least` of 0 the ratio is only recorded. A miss is measured again, against `least`
        times `excuse()`, and only a second miss fails.
        """
        failures: list[Failure] = []

        def check(case: Case, problem: Product, rng: Generator) -> None:
            # The harness repeats a failure, but this one has had its second try.
            if not failures:
                subject = job() if job else self.job(problem)
                other = yardstick if isinstance(yardstick, Job) else yardstick()
                try:
                    if message := self._judge(problem, subject, other, least, excuse):
                        failures.append(Failure(message))
                except Untimed as wrong:
                    failures.append(wrong)
            if failures:
                raise failures[0]

        self.case.attempt(problem, check)

    def _judge(
        self, problem: Product, job: Job, other: Job, least: float, excuse: Callable[[], float]
    ) -> str | None:
        ratio, timer = self.measure(job, other, least)
        missed = ratio.misses(least)
        if not ratio.reaches(least):
            least *= excuse()
        if missed and not ratio.reaches(least):
            ratio, timer = self.measure(job, other, least)
        self._record(problem, job, other, ratio, timer)
        if ratio.reaches(least):
            return None
        told = (
            f"{ratio.value:.3g} times the speed of {other.name} ({ratio.low:.3g} to "
            f"{ratio.high:.3g}), expected at least {least:.3g}"
        )
        if missed and ratio.misses(least):
            scaled = "" if ratio.work == 1 else " for as much work"
            return (
                f"{told}\nit takes {1e3 * ratio.seconds:.3g} ms against "
                f"{1e3 * ratio.yardstick_seconds:.3g} ms{scaled}, over {ratio.rounds} rounds"
            )
        self.doubts.append(f"{problem}: {told}; {ratio.rounds} rounds could not tell")
        return None

    def measure(self, job: Job, other: Job, least: float = 0.0) -> tuple[Ratio, Timer]:
        case = self.case
        timer = timer_for(case.device, job, other)

        def sample(timed: Job) -> float:
            if timer.repeats == 1:  # tells the watchdog that many slow calls are no hang
                case.subject.note(f"timing {timed.name}")
            return timer.seconds(timed)

        asked = least and least == case.settings.min_ratio
        effort = 4 if case.settings.level == "full" else 1
        work = 1 if other.per_call or not other.flops else job.flops / other.flops
        ratio = measure(
            partial(sample, job),
            partial(sample, other),
            case.random,
            work=work,
            least=least,
            polish=effort * self.polish,
            patience=effort * (_PATIENCE_WHEN_ASKED if asked else _PATIENCE),
        )
        return ratio, timer

    def _record(self, problem: Product, job: Job, other: Job, ratio: Ratio, timer: Timer) -> None:
        self.ratios.append(ratio)
        self.case.series.setdefault("throughput", []).append(
            {
                "m": problem.m,
                "n": problem.n,
                "k": problem.k,
                "call": str(problem),
                "against": other.name,
                "seconds": figure(ratio.seconds),
                "tflops": figure(job.flops / ratio.seconds / 1e12),
                "against seconds": figure(ratio.yardstick_seconds),
                "work": figure(ratio.work),
                "ratio": figure(ratio.value),
                "low": figure(ratio.low),
                "high": figure(ratio.high),
                "rounds": ratio.rounds,
                "cache": "cold" if job.cold else "warm",
                "clock": "device" if timer.on_device else "host",
            }
        )

    def record_speed(self) -> None:
        """Have baselines hold the geometric mean of the ratios so far."""
        if self.ratios and min(ratio.rounds for ratio in self.ratios) >= FEWEST_ROUNDS:
            self.case.measurements.update(
                {
                    "speed": _mean([ratio.value for ratio in self.ratios]),
                    "speed low": _mean([ratio.low for ratio in self.ratios]),
                    "speed high": _mean([ratio.high for ratio in self.ratios]),
                    "speed noise": figure(max(map(self._noise, self.ratios))),
                }
            )

    def _noise(self, ratio: Ratio) -> float:
        """The share by which it may differ in another run.

        A GPU's clock changes both calls alike. What else runs on the host's cores does not.
        """
        on_host = self.case.device.facts.kind not in ("discrete", "integrated")
        return max(1 - ratio.low / ratio.high, ratio.unrest * on_host)


def _mean(values: Sequence[float]) -> float:
    return figure(geometric_mean(values))
