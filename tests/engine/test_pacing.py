"""A kernel that states no pace is timed, here on a clock that it advances itself."""

from dataclasses import replace

import pytest

from tests.doubles import NumpyKernel, device_with
from tests.running import make_case
from xconform.conformance.engine import case as cases
from xconform.conformance.engine.outcome import run_case
from xconform.conformance.engine.run import pacing
from xconform.kernels import Capability, Kernel
from xconform.kernels.progress import WATCHDOGS


@pytest.fixture
def taking(monkeypatch):
    """Makes a case on a kernel that takes `seconds(problem)`."""
    clock = [0.0]
    monkeypatch.setattr(pacing, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(cases, "monotonic", lambda: clock[0])

    def made(seconds, requirement="gemm.shape.tails", **more):
        def launch(self, call, stream=None):
            clock[0] += seconds(call.problem)
            NumpyKernel.launch(self, call)

        return make_case(requirement, device_with(launch=launch, pace=Kernel.pace, **more))

    return made


def ran(case, **settings):
    return run_case(case.spec, replace(case.settings, **settings)).case


def test_a_slow_kernel_gets_the_first_of_the_same_problems(taking):
    quick, slow = (ran(taking(lambda p, s=s: s)).problems for s in (1e-5, 0.1))
    assert 0 < len(slow) < len(quick) / 4
    assert slow == quick[: len(slow)]


def test_the_prefix_can_be_pinned_whatever_the_speed(taking):
    first = ran(taking(lambda p: 0.1))
    for seconds in (1e-5, 10):
        again = ran(taking(lambda p, s=seconds: s), problems=first.prefix)
        assert again.problems == first.problems


def test_the_pace_follows_the_loops_of_the_kernel(taking):
    case = taking(lambda p: 1e-5 * (1 + p.m // 64) * (1 + p.k // 32))
    deep, wide = (case.pace.seconds(case.fit.plain(*s)) for s in ((2, 2, 2**20), (2, 2**20, 2)))
    assert deep > 0.25 > 20 * wide


@pytest.mark.parametrize("row", ["gemm.shape.tails", "gemm.sweep"])
def test_a_kernel_that_is_tuned_for_each_size_gets_a_minute_of_the_same_problems(taking, row):
    tuned = set()

    def seconds(problem):
        new = problem.size not in tuned
        tuned.add(problem.size)
        return 1e-5 + 11 * new

    effort = 0.05 if row == "gemm.sweep" else 1
    quick, slow = (ran(taking(x, row), effort=effort) for x in (lambda p: 1e-5, seconds))
    # Six sizes take a minute, and a problem's history may have one of them.
    assert 3 <= len({problem.size for problem in slow.problems}) <= 6 < len(quick.problems)
    assert slow.problems == quick.problems[: slow.prefix]


def test_the_pace_is_that_of_the_sizes_that_the_kernel_takes(taking):
    whole_tiles = Capability(multiples=(1, 128, 128))
    case = taking(lambda p: 1e-9 * p.flops, capability_for=lambda *_: whole_tiles)
    problem = case.fit.plain(256, 256, 256)
    assert 0.5 < case.pace.seconds(problem) / (1e-9 * problem.flops) < 2


def test_measuring_the_pace_is_never_one_long_silence(taking):
    events = []
    case = taking(lambda p: events.append("launch") or 1e-5)
    WATCHDOGS.append(lambda: events.append("progress"))
    try:
        assert case.pace.launch == pytest.approx(1e-5)
    finally:
        WATCHDOGS.pop()
    assert events == ["launch", "progress"] * (len(events) // 2)
