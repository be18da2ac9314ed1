"""A kernel that states no pace is timed, here on a clock that it advances itself."""

from dataclasses import replace

import pytest

from tests.doubles import NumpyKernel, device_with
from tests.running import make_case
from xconform.conformance.engine import pacing
from xconform.conformance.engine.outcome import Outcome
from xconform.kernels import Kernel


@pytest.fixture
def taking(monkeypatch):
    """Makes a case on a kernel that takes `seconds(problem)`."""
    clock = [0.0]
    monkeypatch.setattr(pacing, "perf_counter", lambda: clock[0])

    def made(seconds, requirement="gemm.shape.tails"):
        def launch(self, call, stream=None):
            clock[0] += seconds(call.problem)
            NumpyKernel.launch(self, call)

        return make_case(requirement, device_with(launch=launch, pace=Kernel.pace))

    return made


def ran(case, **settings):
    return Outcome(case.spec, replace(case.settings, **settings)).case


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
