"""The statistics, on simulated clocks."""

from math import sin
from random import Random

import pytest

from xconform.conformance.performance import ratio
from xconform.conformance.performance.ratio import FEWEST_ROUNDS, measure

# How many times longer than usual the nth call takes.
NOISES = {
    "jitter": lambda random, n: random.lognormvariate(0, 0.01),
    "warming up": lambda random, n: (1 + 0.004 * n) * random.lognormvariate(0, 0.003),
    "throttling": lambda random, n: (1.4 if n > 25 else 1) * random.lognormvariate(0, 0.003),
    "waves": lambda random, n: (1 + 0.1 * sin(n / 20)) * random.lognormvariate(0, 0.003),
    "outliers": lambda random, n: 50 if random.random() < 0.1 else random.lognormvariate(0, 0.01),
}
HOSTILE = {
    "in step with the rounds": lambda random, n: (2, 1, 1, 2)[n % 4] + random.random() / 100,
    "busy cores": lambda random, n: 1 + random.choice((0, 0, 3, 3, 6)) + random.random() / 10,
}


@pytest.fixture
def trial(monkeypatch):
    def run(noise, seed, slowdown=1.0, seconds=1e-3, **options):
        random, taken = Random(seed), []
        monkeypatch.setattr(ratio, "perf_counter", lambda: sum(taken))

        def sample(factor):
            taken.append(seconds * factor * noise(random, len(taken)))
            return taken[-1]

        return measure(lambda: sample(slowdown), lambda: sample(1), random, **options)

    return run


@pytest.mark.parametrize("name", [*NOISES, *HOSTILE])
def test_equal_calls_never_miss_a_ratio_of_one(trial, name):
    noise = {**NOISES, **HOSTILE}[name]
    assert not any(trial(noise, seed, least=1, patience=0.3).misses(1) for seed in range(100))


@pytest.mark.parametrize("name", NOISES)
def test_five_percent_is_told_from_none(trial, name):
    for seed in range(20):
        assert trial(NOISES[name], seed, 1.05, least=0.98, patience=9).misses(0.98)
        assert trial(NOISES[name], seed, least=0.98, patience=9).reaches(0.98)


def test_twice_as_slow_is_caught_on_busy_cores(trial):
    noise = HOSTILE["busy cores"]
    assert all(trial(noise, seed, 2, least=0.9, patience=9).misses(0.9) for seed in range(20))


@pytest.mark.parametrize("name", [*NOISES, *HOSTILE])
def test_the_interval_holds_the_true_ratio(trial, name):
    noise = {**NOISES, **HOSTILE}[name]
    found = [trial(noise, seed, 1.25, work=2, polish=0.2) for seed in range(100)]
    assert sum(r.low <= 1.6 <= r.high for r in found) >= 99


def test_a_ratio_on_the_threshold_stays_undecided_and_sampling_ends(trial):
    found = trial(NOISES["jitter"], 0, 2, least=0.5, patience=1e9)
    assert not found.reaches(0.5)
    assert not found.misses(0.5)
    assert found.rounds == 400


def test_slow_calls_get_few_rounds_for_a_figure_and_all_for_a_verdict(trial):
    assert trial(NOISES["jitter"], 0, seconds=10).rounds == 1
    assert trial(NOISES["jitter"], 0, 2, seconds=10, least=0.9).rounds == FEWEST_ROUNDS


def test_a_call_that_is_often_disturbed_but_can_be_as_fast_does_not_miss():
    random = Random(0)
    times = iter([1] + [5] * 2000)
    found = measure(lambda: next(times), lambda: 1, random, least=0.5, patience=0)
    assert found.value == pytest.approx(0.2)
    assert not found.misses(0.5)
