"""The chapter's verdicts, on a device with simulated time."""

import re
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from random import Random

import numpy as np
import pytest

from tests.faults.performance import Shallow
from tests.performance.simulated import (
    Simulated,
    SimulatedFamilies,
    SimulatedKernel,
    Stamp,
    slow_when,
)
from tests.running import run_case, run_cases
from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine import examining
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line
from xconform.conformance.known import torch_matmul_unit_stride_cliff
from xconform.conformance.performance import ratio
from xconform.conformance.performance.encoder import Encoder
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import COLUMN
from xconform.reports.gate.against import against_table

CHAPTER = [id for id in catalogue() if id.startswith("performance.")]
NEED_MORE = ("performance.launch", "performance.fast-path")
AGAINST = Settings(against="native", min_ratio=0.9)


def run(name, device, **options):
    with closing(device):
        return run_case(f"performance.{name}", device, **options)


def users(when=lambda problem: True, times=1):
    return slow_when(when, times, "mine.py:mm", "user")


@pytest.mark.parametrize("requirement", [id for id in CHAPTER if id not in NEED_MORE])
def test_a_sound_device_passes_through_noise(requirement):
    random = Random(0)

    def noise():
        return 20 if random.random() < 0.02 else random.uniform(1, 1.1)

    row = catalogue()[requirement]
    kernels, dtype = [SimulatedKernel(), SimulatedKernel("other", "reference")], "f16"
    if row.operation is not Problem:
        kernels, dtype = [SimulatedFamilies()], row.dtypes[0]
    device = Simulated(*kernels, noise=noise)
    settings = AGAINST
    if row.sizes == "recorded":
        settings = Settings(recorded=(Line.parse(f"{row.operation.operation} {dtype} 8x32x256"),))
    record = run(requirement.partition(".")[2], device, dtype=dtype, settings=settings)
    assert record.status == "pass", record.message
    assert record.series.get("layers" if "layers" in requirement else "throughput")
    for point in record.series.get("throughput", []):
        assert point["low"] < point["ratio"] < point["high"]
        assert point["ratio"] == pytest.approx(point["against seconds"] / point["seconds"], 2e-3)
        assert point["cache"] == ("cold" if "decode" in requirement else "warm")


def test_a_kernel_is_not_blamed_for_a_slow_type_that_the_library_has_too():
    def in_f16(problem):
        return problem.dtype is DType.F16

    for library_times, status in ((25, "pass"), (1, "fail")):
        device = Simulated(slow_when(in_f16, library_times), mine := users(in_f16, 25))
        assert run("way-round", device, dtype="f16", kernel=mine).status == status


def test_decoding_never_meets_the_same_weight_twice_in_a_row():
    class Watching(SimulatedKernel):
        def launch(self, call, stream=None):
            weights.append(id(call.b.buffer))
            super().launch(call)

    weights = []
    record = run("decode", Simulated(Watching()))
    assert all(one != other for one, other in pairwise(weights))
    assert record.series["throughput"][0]["ratio"] == pytest.approx(1, rel=0.1)


def test_a_stated_factor_is_that_of_the_two_times_beside_it():
    """A batch of two is set against one product, which is half the work."""
    message = run("cliff.batch", Simulated(slow_when(lambda p: p.batches > 1, 6))).message
    numbers = r"([\d.]+) times the speed.* ([\d.]+) ms against ([\d.]+) ms for as much work"
    factor, ours, theirs = map(float, re.search(numbers, message, re.S).groups())
    assert factor == pytest.approx(theirs / ours, rel=0.02)


@pytest.mark.parametrize("name", ["throughput", "relative", "cliff.size", "launch", "against"])
def test_a_users_kernel_may_be_slow(name):
    mine = users(times=30)
    record = run(name, Simulated(mine, SimulatedKernel()), settings=Settings(against="native"))
    assert record.status == "pass", record.message


def test_a_users_kernel_answers_for_its_own_cliff_but_not_for_the_librarys():
    def odd(problem):
        return problem.n % 2

    assert run("cliff.size", Simulated(users(odd, 3), SimulatedKernel())).status == "fail"
    assert run("cliff.size", Simulated(users(odd, 5), slow_when(odd, 5))).status == "pass"
    assert run("cliff.size", Simulated(users(odd, 15), slow_when(odd, 5))).status == "fail"


def test_a_kernel_built_on_the_library_must_keep_its_speed_on_vectors():
    def status(elsewhere, on_a_vector):
        library = slow_when(lambda problem: problem.n == 1, 1 / 8)
        mine = users()
        mine.seconds = lambda p: library.seconds(p) * (on_a_vector if p.n == 1 else elsewhere)
        return run("cliff.vector", Simulated(mine, library)).status

    assert status(elsewhere=1, on_a_vector=1) == "pass"
    assert status(elsewhere=1, on_a_vector=4) == "fail"
    assert status(elsewhere=2, on_a_vector=16) == "pass"  # its own code, with one path for all


def test_a_known_cliff_hides_no_other(monkeypatch):
    shown = [replace(torch_matmul_unit_stride_cliff.BUG, witness=lambda device: True)]
    monkeypatch.setattr(examining, "known_bugs", lambda: shown)

    def unfolded(problem):
        return problem.batches > 1 and not problem.a.is_dense

    def record(when):
        device = Simulated(slow_when(when, 4))
        device.facts = replace(device.facts, versions={"torch": "2.13.0"})
        return run("cliff.unit-dimension", device)

    assert record(unfolded).known
    both = record(lambda problem: unfolded(problem) or problem.batch == (1,))
    assert (both.status, both.known) == ("fail", None)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "i8", "e4m3"])
def test_a_wrong_kernel_is_not_timed(dtype, few_trials):
    for name in ("throughput", "layers"):
        record = run(name, Simulated(Shallow()), dtype=dtype)
        assert record.status == "fail"
        assert "its answer is wrong" in record.message
        assert not record.series.keys() & {"throughput", "layers"}


def test_a_wrong_answer_at_a_timed_size_is_the_finding_that_small_sizes_gave():
    class Misaligned(SimulatedKernel):
        def multiply(self, call, a, b):
            return a @ b + call.problem.a.offset % 2

    with closing(Simulated(Misaligned())) as device:
        results = run_cases(device, ["gemm.alignment", "performance.cliff.alignment"])
    assert [(one.effect, len(one.cases)) for one in results.findings] == [("wrong answer", 2)]


def test_a_wrong_yardstick_is_not_held_against_the_kernel():
    broken = SimulatedKernel("other", "reference")
    broken.store = lambda call, result: None
    assert run("relative", Simulated(SimulatedKernel(), broken)).status == "unsupported"


def test_noise_that_allows_no_verdict_is_inconclusive(monkeypatch):
    monkeypatch.setattr(ratio, "_MOST_ROUNDS", 24)
    random = Random(0)
    device = Simulated(users(times=1 / 0.9), SimulatedKernel(), noise=lambda: 1 + random.random())
    record = run("against", device, settings=AGAINST)
    assert record.status == "inconclusive"
    assert "undecided" in against_table([record], 0.9)


def test_the_baselines_speed_is_the_same_on_a_slower_machine():
    def speed(machine, kernel):
        device = Simulated(users(times=kernel), SimulatedKernel(), noise=lambda: machine)
        return run("relative", device).measurements["speed"]

    assert speed(machine=1, kernel=2) == speed(machine=7, kernel=2) == pytest.approx(0.5)
    assert speed(machine=1, kernel=4) == pytest.approx(0.25)


def test_shapes_are_timed_as_given():
    recorded = Problem.build(
        DType.F32, {"size": (9, 8, 7), "b": COLUMN, "bias": "full", "inplace": True}
    )
    settings = replace(AGAINST, shapes=((33, 1, 65), (0, 4, 4)), recorded=(Line(recorded),))
    record = run("against", Simulated(users(times=2), SimulatedKernel()), settings=settings)
    points = record.series["throughput"]
    assert [(p["m"], p["n"], p["k"]) for p in points] == [(9, 8, 7), (33, 1, 65)]
    assert against_table([record], 0.9).count("under 0.9") == 2


def test_a_thresholds_file_decides_by_device(tmp_path):
    def status(text):
        (file := tmp_path / "limits.toml").write_text(text, encoding="utf-8", newline="")
        device = Simulated(slow_when(lambda problem: problem.m % 2, 3))
        return run("cliff.size", device, settings=Settings(thresholds=file)).status

    assert status("\ufeff\r\n[Double]\r\nSimilar = 0.2\r\n") == "pass"
    assert status("similar = 0.2\n[double]\nsimilar = 0.5") == "fail"
    assert status("[cuda]\nsimilar = 0.2") == "fail"


@pytest.mark.parametrize("flaw", ["no streams", "timers that stand still"])
def test_the_hosts_clock_stands_in_for_the_devices(flaw, monkeypatch):
    device = Simulated(users(times=20), slow_when(lambda problem: True, 10))
    if flaw == "no streams":
        device.streams = None
    else:
        monkeypatch.setattr(Stamp, "elapsed_time", lambda start, end: 0)
    points = run("against", device, settings=AGAINST).series["throughput"]
    assert {point["clock"] for point in points} == {"host"}
    assert [point["ratio"] for point in points] == pytest.approx([0.5] * 3, rel=0.01)


def test_an_interpreted_kernel_is_not_timed():
    kernel = SimulatedKernel()
    kernel.interpreted = True
    assert run("throughput", Simulated(kernel)).message == "interpreted kernels are not timed"


@pytest.mark.parametrize("takes_batches", [True, False])
def test_the_encoder_has_73_parts_and_the_work_of_vit_l(takes_batches, monkeypatch):
    kernel, waits = SimulatedKernel(), []
    kernel.refuses = lambda problem: None if takes_batches or not problem.batch else "2-D only"
    device, repeat = Simulated(kernel), Encoder.repeat
    device.synchronize = lambda: waits.append(None)
    seen = set()

    def counted(encoder, in_parts):
        waits.clear()
        repeat(encoder, in_parts)
        seen.add((len(waits), sum(call.problem.flops for _, call in encoder.calls) * 16**3))

    monkeypatch.setattr(Encoder, "repeat", counted)
    record = run("workload", device)
    flops = 2 * 512 * 1024 * (768 + 24 * (4 * 1024 + 2 * 512 + 2 * 4096))
    assert seen == {(0, flops), (73, flops)}
    assert 0 < record.measurements["relative L2"] < 100 * np.finfo(np.float32).eps
