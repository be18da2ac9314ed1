"""The fixed list of layers, on a device with simulated time."""

from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from tests.performance.simulated import Simulated, SimulatedFamilies, SimulatedKernel, slow_when
from tests.running import run_case, run_cases
from xconform.conformance.performance import cores, limits
from xconform.conformance.performance.layers import bytes_of
from xconform.devices import Unsupported, registry
from xconform.kernels import DType, Pace
from xconform.kernels.operations import Quantized
from xconform.reports.gate.changes import Kind
from xconform.reports.gate.diff import compare


def run(device, dtype="f32", row="performance.layers"):
    with closing(device):
        return run_case(row, device, dtype)


def timed(record):
    return [point["layer"] for point in record.series.get("layers", [])]


def left_out(record):
    return {point["layer"]: point["reason"] for point in record.series["layers left out"]}


def test_a_point_has_the_time_its_rates_and_the_share_of_the_limit_that_binds():
    kernel = SimulatedKernel()
    kernel.seconds = lambda problem: max(2e-9 * bytes_of(problem), 1e-9 * problem.flops)
    decode, batch, prefill = run(Simulated(kernel)).series["layers"]
    assert (decode["GB/s"], prefill["tflops"]) == pytest.approx((0.5, 1e-3), rel=0.01)
    assert (decode["limit"], batch["limit"]) == ("memory", "arithmetic")
    assert (decode["share"], prefill["share"]) == pytest.approx((0.5, 1), rel=0.02)


def test_each_timed_call_finds_the_caches_empty():
    class Caching(Simulated):
        is_warm = False

        def copy(self, target, source):
            self.is_warm = False
            super().copy(target, source)

    def seconds(problem):
        was_warm, device.is_warm = device.is_warm, True
        return 1e-4 if was_warm else 1e-3

    device = Caching(kernel := SimulatedKernel())
    kernel.seconds = seconds
    points = run(device).series["layers"]
    assert {(point["seconds"], point["cache"]) for point in points} == {(1e-3, "cold")}


def test_a_plugin_that_cannot_copy_is_timed_warm_and_has_no_share():
    device = Simulated()
    device.copy = super(Simulated, device).copy
    points = run(device).series["layers"]
    assert {(point["cache"], point.get("share")) for point in points} == {("warm", None)}


def test_a_slow_kernel_gets_fewer_samples_and_says_what_it_left_out():
    kernel = slow_when(lambda problem: True, 2000)
    kernel.pace = lambda dtype: Pace(gflops=0.001)
    record = run(Simulated(kernel), "f16")
    assert [(x["layer"], x["samples"]) for x in record.series["layers"]] == [("decode", 1)]
    assert "too long" in left_out(record)["prefill"]


def test_a_kernel_with_no_layer_timed_does_not_pass():
    kernel = SimulatedKernel()
    kernel.pace = lambda dtype: Pace(gflops=1e-6)
    record = run(Simulated(kernel))
    assert (record.status, timed(record)) == ("unsupported", [])


def test_a_kernel_that_declines_each_layer_at_its_launch_does_not_pass():
    class Declining(SimulatedKernel):
        def launch(self, call, stream=None):
            raise Unsupported("not delegated")

    assert run(Simulated(Declining())).status == "unsupported"


def test_a_kernel_that_compiles_gets_only_the_layers_that_suit_its_device():
    device = Simulated(kernel := SimulatedKernel())
    device.facts = replace(device.facts, memory=2**25)
    kernel.pace = lambda dtype: Pace(compile=5)
    assert timed(run(device)) == ["large decode", "large prefill"]


def test_an_answer_that_goes_wrong_while_it_is_timed_leaves_no_time():
    class Tiring(SimulatedKernel):
        def store(self, call, result):
            super().store(call, result + bool(call.prepared))

    record = run(Simulated(Tiring()))
    assert (record.status, timed(record)) == ("fail", [])


def test_quantised_weights_get_the_activations_that_the_kernel_is_fastest_in():
    class Picky(SimulatedFamilies):
        def launch(self, call, stream=None):
            self.times = 1 if call.a.dtype is DType.F16 else 9
            super().launch(call)

    device = Simulated(Picky())
    device.facts = replace(device.facts, kind="software")
    points = run(device, "w4a16", "performance.layers.quantized").series["layers"]
    assert {"activations=f16" in point["problem"] for point in points} == {True}


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_codes_count_as_the_bits_that_a_library_keeps(bits):
    problem = Quantized.build(DType(f"w{bits}a16"), {"size": (1, 64, 256), "group": 32})
    assert bytes_of(problem) == 64 * 256 * bits // 8 + 2 * (8 * 64 + 256 + 64)


class Threaded(Simulated):
    """A CPU whose library gains as `gain(problem)` says from all its threads."""

    facts, threads = replace(Simulated.facts, kind="cpu"), 1

    def __init__(self, gain):
        super().__init__(kernel := SimulatedKernel())
        kernel.seconds = lambda problem: 0.01 / (gain(problem) if self.threads > 1 else 1)

    @contextmanager
    def using_threads(self, count):
        before, self.threads = self.threads, count
        yield
        self.threads = before


def on_threads(monkeypatch, gain, is_quiet=True):
    monkeypatch.setattr(cores, "own_threads", lambda: 2)
    monkeypatch.setattr(cores.Watch, "was_quiet", lambda watch: is_quiet)
    with closing(Threaded(gain)) as device:
        return run_cases(device, ["performance.layers"])


def test_a_loss_of_threading_is_a_slowdown_and_one_disturbed_layer_is_not(monkeypatch):
    sound = on_threads(monkeypatch, lambda problem: 1.9)
    disturbed = on_threads(monkeypatch, lambda problem: 1.9 if problem.m > 1 else 0.5)
    broken = on_threads(monkeypatch, lambda problem: 1)
    assert not compare(sound, disturbed).changes
    assert [(change.kind, change.subject) for change in compare(sound, broken).changes] == [
        (Kind.SLOWER, "double/native")
    ]
    assert not compare(sound, broken, speed_slack=0.6).changes


def test_threads_are_not_timed_while_other_processes_have_the_cores(monkeypatch):
    (record,) = on_threads(monkeypatch, lambda problem: 0.5, is_quiet=False).cases
    assert {point["threads"] for point in record.series["layers"]} == {1}
    assert "other processes" in left_out(record)["decode"]


@pytest.mark.parametrize(("idle", "own", "is_quiet"), [(1, 1, True), (0, 2, True), (0.5, 1, False)])
def test_the_cores_are_quiet_if_they_were_idle_or_ours(monkeypatch, idle, own, is_quiet):
    now = [0]
    times = type("Times", (), {"idle": property(lambda _: now[0] * idle / 2)})()
    monkeypatch.setattr(cores, "usable_cores", lambda: [0, 1])
    monkeypatch.setattr(cores, "perf_counter", lambda: now[0])
    monkeypatch.setattr(cores, "process_time", lambda: now[0] * own)
    monkeypatch.setattr(cores.psutil, "cpu_times", lambda percpu: [times] * 4)
    watch, now[0] = cores.Watch(), 1
    assert watch.was_quiet() == is_quiet


def test_a_limit_of_the_host_that_was_first_timed_under_load_recovers(monkeypatch):
    taken = iter([4.0, 1.0, 2.0])
    monkeypatch.setattr(limits, "_SEEN_ON_HOST", {})
    monkeypatch.setattr(limits, "_best_seconds", lambda *_: next(taken))
    loaded, quiet, later = (limits.peak(registry.open_device("cpu"), DType.F32) for _ in range(3))
    assert 4 * loaded == quiet == later
