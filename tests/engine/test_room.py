"""A device that others have filled, or that admits one process alone, has no fault."""

import os
from dataclasses import replace
from itertools import count

import pytest

from tests.doubles import NumpyDevice, NumpyKernel, device_with
from tests.running import make_case, run_case, run_cases
from xconform.conformance.engine import examining, outcome
from xconform.conformance.engine.run.room import FULL
from xconform.conformance.engine.settings import Settings
from xconform.conformance.known import KnownBug
from xconform.conformance.records import verdict_of
from xconform.reports.gate import judging
from xconform.reports.gate.baseline import Baseline
from xconform.reports.model.effects import CRASH, WRONG

SHORTAGES = [
    MemoryError(),
    RuntimeError("CUDA out of memory. Tried to allocate 20.00 MiB"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY"),
    RuntimeError("level_zero backend failed with error: 40 (UR_RESULT_ERROR_OUT_OF_RESOURCES)"),
    type("VkErrorOutOfDeviceMemory", (Exception,), {})(),
]


def failing(device, method, error, when):
    sound = getattr(device, method)

    def instead(*arguments):
        if when():
            raise error
        return sound(*arguments)

    setattr(device, method, instead)
    return device


def after(calls):
    counted = count()
    return lambda: next(counted) >= calls


def in_another_process(own=os.getpid()):  # noqa: B008
    return os.getpid() != own


@pytest.mark.parametrize("error", SHORTAGES, ids=repr)
@pytest.mark.parametrize("row", ["gemm.shape.small", "gemm.sweep", "gemm.state.buffers"])
def test_a_device_that_fills_up_is_red_with_no_finding(error, row):
    results = run_cases(failing(NumpyDevice(), "allocate", error, after(7)), ["gemm.plain", row])
    assert [(case.status, case.message) for case in results.cases][1:] == [("not-run", FULL)]
    assert judging.judge([results], Baseline()).reasons() == ["1 case did not run"]


def test_a_passing_shortage_costs_nothing():
    calls = count()
    device = failing(NumpyDevice(), "allocate", MemoryError(), lambda: next(calls) == 20)
    assert run_case("gemm.shape.small", device).status == "pass"


def test_a_kernel_that_finds_no_memory_where_there_is_room_has_a_fault():
    def launch(self, call, stream=None):
        if call.problem.m % 4 == 3:
            raise MemoryError
        NumpyKernel.launch(self, call)

    (finding,) = run_cases(device_with(launch=launch), ["gemm.shape.small"]).findings
    assert (finding.effect, finding.title) == ("spurious error", "f32, M % 4 = 3")


@pytest.mark.parametrize(("free", "status"), [(2**23, "not-run"), (2**33, "fail"), (None, "fail")])
@pytest.mark.usefixtures("few_trials")
def test_any_error_on_a_device_that_is_all_but_full_is_no_finding(free, status):
    device = NumpyDevice()
    device.free_memory = lambda release: free
    failing(device.kernel, "launch", RuntimeError("CUBLAS_STATUS_EXECUTION_FAILED"), after(0))
    assert run_case("gemm.plain", device).status == status


def test_memory_that_was_only_cached_is_given_back_and_costs_nothing():
    device, released = NumpyDevice(), []

    def free_memory(release):
        released.extend([True] * release)
        return 2**33 if released else 0

    device.free_memory = free_memory
    failing(device.kernel, "launch", RuntimeError("unknown error"), lambda: not released)
    assert run_case("gemm.plain", device).status == "pass"


@pytest.mark.usefixtures("few_trials")
def test_a_wrong_answer_on_a_full_device_is_still_one():
    device = device_with(multiply=lambda self, call, a, b: a @ b + 1)
    device.free_memory = lambda release: 0
    assert run_case("gemm.plain", device).status == "fail"


@pytest.mark.parametrize("of_a_problem", [False, True])
def test_a_shortage_in_a_requirements_own_steps_is_no_finding(of_a_problem):
    def greedy(*_):
        raise SHORTAGES[1]

    def test(case):
        case.attempt(case.fit.plain(8, 8, 8), greedy) if of_a_problem else greedy()

    spec = make_case("performance.decode", NumpyDevice(), "f16").spec
    spec = replace(spec, requirement=replace(spec.requirement, test=test))
    assert outcome.run_case(spec, Settings()).status == "not-run"


def listed(monkeypatch, **fields):
    bug = KnownBug(
        title="listed", package="numpy", backends=["double"], kernel=bool, when="M = 3", **fields
    )
    monkeypatch.setattr(examining, "known_bugs", lambda: [bug])
    monkeypatch.setitem(NumpyDevice.facts.versions, "numpy", "1")


def test_a_witness_with_no_room_does_not_make_its_bug_a_new_one(monkeypatch):
    def witness(device):
        raise MemoryError

    listed(monkeypatch, effect=WRONG, trigger=lambda problem: problem.m == 3, witness=witness)
    device = device_with(multiply=lambda self, call, a, b: a @ b + (call.problem.m == 3))
    record = run_case("gemm.shape.small", device)
    assert (record.status, record.findings) == ("not-run", [])


def test_a_listed_bug_does_not_excuse_a_case_that_was_cut_short(monkeypatch):
    def test(case):
        assert not case.attempt(case.fit.plain(3, 4, 5))
        assert case.failures[0].known
        raise MemoryError

    listed(
        monkeypatch, effect=WRONG, trigger=lambda problem: problem.m == 3, witness=lambda _: True
    )
    device = device_with(multiply=lambda self, call, a, b: a @ b + (call.problem.m == 3))
    spec = make_case("gemm.plain", device).spec
    spec = replace(spec, requirement=replace(spec.requirement, test=test))
    record = verdict_of(outcome.run_case(spec, Settings())).record
    assert (record.status, record.known) == ("not-run", None)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the double is not pickled")
@pytest.mark.parametrize("step", ["launch", "allocate_fenced"])
def test_a_fence_at_which_nothing_was_launched_is_no_pass(step):
    device = NumpyDevice()
    failing(device.kernel if step == "launch" else device, step, OSError("no"), in_another_process)
    record = run_case("gemm.fence", device)
    assert (record.status, record.problems) == ("unsupported", 0)
    assert "nothing ran at the fence: OSError" in record.message


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the double is not pickled")
class TestASandboxThatCannotOpenTheDevice:
    BUSY = RuntimeError("CUDA-capable device(s) is/are busy or unavailable")

    @pytest.mark.parametrize("method", ["allocate", "allocate_fenced"])
    def test_for_want_of_memory_sees_nothing_out_of_bounds(self, method):
        device = NumpyDevice()
        tries = after(method == "allocate_fenced")  # the first shows that it opens
        failing(device, "allocate", MemoryError(), lambda: in_another_process() and tries())
        failing(device, "allocate_fenced", MemoryError(), in_another_process)
        record = run_case("gemm.fence", device)
        assert (record.status, record.message) == ("not-run", FULL)

    def test_has_no_fences(self):
        record = run_case(
            "gemm.fence", failing(NumpyDevice(), "upload", self.BUSY, in_another_process)
        )
        assert record.status == "unsupported"
        assert "no second process" in record.message
        assert "busy or unavailable" in record.message

    def test_leaves_out_just_the_problems_of_a_known_crash(self, monkeypatch):
        whole = run_case("gemm.shape.small", NumpyDevice())
        listed(monkeypatch, effect=CRASH, trigger=lambda problem: problem.m == 3, witness=print)
        device = failing(NumpyDevice(), "upload", self.BUSY, in_another_process)
        record = run_case("gemm.shape.small", device)
        assert (record.status, record.fixed) == ("pass", [])
        assert whole.problems / 2 < record.problems < whole.problems

    def test_and_dies_of_it_is_red_with_no_finding(self):
        device = failing(
            NumpyDevice(), "upload", None, lambda: in_another_process() and os._exit(1)
        )
        record = run_case("gemm.fence", device)
        assert (record.status, record.findings) == ("not-run", [])
