"""What a library declines at every size is unsupported. Any other error is a finding."""

from copy import copy
from dataclasses import replace
from itertools import count

import msgspec
import pytest

from tests.doubles import AnyKernel, NumpyDevice, NumpyKernel, device_with
from tests.running import run_case, run_cases
from xconform.conformance.engine import examining
from xconform.conformance.engine.space.line import Line
from xconform.conformance.known import KnownBug, raised
from xconform.devices.streams import MissingTool
from xconform.kernels import Capability, DType
from xconform.kernels.options import Declined
from xconform.reports.gate import judging, records, terminal
from xconform.reports.gate.baseline import Baseline
from xconform.reports.gate.changes import Kind
from xconform.reports.gate.diff import compare
from xconform.reports.model import rounds
from xconform.reports.model.effects import ERROR, WRONG
from xconform.reports.model.results import EVERY_PROBLEM, JOINT

pytestmark = pytest.mark.usefixtures("few_trials")
NO = NotImplementedError("not here. Ask again later.")


def refusing(when, error=NO, **steps):
    def validate(self, call):
        if when(call.problem):
            raise copy(error)

    return device_with(validate=validate, **steps)


def declined(results):
    (kernel,) = results.devices[0].kernels.values()
    return {key: list(found) for key, found in kernel.declined.items() if found}


def by_column(problem):
    return problem.b.strides[-2] == 1 < problem.b.strides[-1] and 1 not in problem.b.shape[-2:]


def test_an_option_that_is_refused_at_every_size_is_unsupported_in_the_librarys_words():
    device = refusing(lambda problem: problem.output == "inplace")
    results = run_cases(device, ["gemm.output.inplace", "gemm.combined"], ["f64"])
    own, other = results.cases
    words = "the library declines addmm and in-place update: NotImplementedError: not here."
    assert (own.status, own.message) == ("unsupported", words)
    assert other.status == "pass"
    assert declined(results) == {"dense/f64": ["addmm and in-place update"]}
    assert "f64: addmm and in-place update (NotImplementedError: not here.)" in terminal.matrices(
        results
    )
    assert "numpy declined some options in: f64" in terminal.overview(results)


def test_a_dtype_that_is_refused_altogether_is_unsupported():
    results = run_cases(refusing(lambda p: p.dtype is DType.I8), ["gemm.plain"], ["i8", "f64"])
    assert [case.status for case in results.cases] == ["unsupported", "pass"]
    assert declined(results) == {"dense/i8": [EVERY_PROBLEM]}


def test_a_kernel_that_declines_the_plain_layout_gets_another():
    device = refusing(lambda p: p.b.strides[-1] == 1 < p.b.strides[-2] and p.k > 1 < p.n)
    results = run_cases(device, ["gemm.plain", "gemm.shape.small"], ["e4m3"])
    assert [(case.status, case.problems > 0) for case in results.cases] == [("pass", True)] * 2
    assert declined(results) == {"dense/e4m3": ["B row-major"]}


def test_an_option_is_not_called_declined_for_the_layout_that_it_was_asked_in():
    device = refusing(lambda p: "row scales" in p.calls and p.b.strides[-2] > 1 == p.b.strides[-1])
    results = run_cases(device, ["gemm.epilogue.scales"], ["e4m3"])
    assert declined(results) == {"dense/e4m3": ["B row-major and row scales"]}
    assert results.cases[0].status == "pass"


def test_a_column_that_is_padded_to_a_round_length_is_declined_like_any_padded_matrix():
    device = refusing(lambda problem: not problem.out.is_dense)
    given = Line.parse("f64 3x1x9 out=round64")
    results = run_cases(device, ["gemm.problem"], ["f64"], given=(given,))
    assert (results.cases[0].status, results.findings) == ("unsupported", [])


def test_a_rare_combination_is_asked_about_when_a_problem_meets_it():
    device = refusing(lambda p: {"batch", "addmm"} <= set(p.calls) and by_column(p))
    given = Line.parse("f64 9x9x9 b=column-major batch=3 bias=full")
    results = run_cases(device, ["gemm.problem"], ["f64"], given=(given,))
    assert results.cases[0].status == "unsupported"
    assert "refused" in results.cases[0].series["given"][0]
    assert "declines B column-major and addmm and batch" in results.cases[0].notes[0]


def test_the_refusals_of_a_hunts_rounds_do_not_add_up_to_a_loss():
    base, other = (run_cases(NumpyDevice(), ["gemm.plain"], seed=seed) for seed in (0, 1))
    base.cases[0].refused = other.cases[0].refused = 1
    assert compare(base, rounds.joined([base, other], 0)).changes == []


def test_such_a_combination_is_held_only_to_a_baseline_of_the_same_plan():
    def lost(before, after):
        record = records.record_of(before, before.devices[0])
        changes = records.newly_refused(record, {case.id: case for case in after.cases}, after)
        return [
            change.subject for change in (*changes, *records.weakened(record, after.devices[0]))
        ]

    def run(device, seed=0):
        return run_cases(device, ["gemm.epilogue.bias"], ["f64"], seed)

    sound, rare = device_with(), refusing(lambda problem: problem.c and by_column(problem))
    now = run(rare)
    assert lost(run(sound), now) == ["gemm.epilogue.bias/double/numpy/f64"]
    assert lost(now, now) == lost(run_cases(rare, ["gemm.plain"], ["f64"]), now) == []


def test_a_row_beyond_the_limits_asks_too_and_records_no_limits():
    results = run_cases(NumpyDevice(kernel=Declining()), ["gemm.quantized.limits"], ["w8a16"])
    assert (results.cases[0].status, results.findings) == ("unsupported", [])
    listed = Capability(multiples=(1, 16, 16))
    kernel = type("Listed", (AnyKernel,), {"capability_for": lambda *_: listed})()
    results = run_cases(NumpyDevice(kernel=kernel), ["gemm.quantized.limits"], ["w8a16"])
    assert results.devices[0].kernels["numpy"].capabilities == {}


class Declining(AnyKernel):
    def capability_for(self, operation, dtype):
        return Capability(asked=True)

    def validate(self, call):
        raise copy(NO)


def writes_first(self, call, stream=None):
    NumpyKernel.launch(self, call)
    if call.problem.batch:
        raise copy(NO)


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        pytest.param(refusing(lambda p: p.batch), "f16", id="in the core"),
        pytest.param(refusing(lambda p: p.batch and p.k > 8), "f64", id="past a size"),
        pytest.param(refusing(lambda p: p.batch and p.k < 1000), "f64", id="under a size"),
        pytest.param(refusing(lambda p: p.batches > 2), "f64", id="in long batches"),
        pytest.param(
            refusing(lambda p: p.batch, RuntimeError("INTERNAL ASSERT FAILED at Blas.cpp")),
            "f64",
            id="an internal assertion",
        ),
        pytest.param(refusing(lambda p: p.batch, KeyError("tile")), "f64", id="a slip"),
        pytest.param(refusing(lambda p: p.batch and p.c.nothing), "f64", id="another slip"),
        pytest.param(refusing(lambda p: any(x % 128 for x in p.size)), "f64", id="off its tiles"),
        pytest.param(refusing(lambda p: p.batch, origin="user"), "f64", id="a user's kernel"),
        pytest.param(
            refusing(lambda p: p.batch, capability_for=lambda *_: Capability()),
            "f64",
            id="inside a promise",
        ),
    ],
)
def test_any_other_error_is_a_finding(device, dtype):
    results = run_cases(device, ["gemm.batch.dense"], [dtype])
    assert {finding.effect for finding in results.findings} == {ERROR}
    assert declined(results) == {}


def test_an_error_after_a_launch_is_no_refusal():
    device = device_with(launch=writes_first)
    assert run_case("gemm.batch.dense", device, "f64").status == "fail"


class NeedsDenseGradients(Declining):
    def validate(self, call):
        if not call.problem.grad.is_dense:
            raise copy(NO)


def test_a_refusal_of_autograds_own_layout_is_a_finding():
    device = NumpyDevice(kernel=NeedsDenseGradients())
    given = Line.parse("backward.grouped bf16 32x16x16 grad.uniform=yes")
    results = run_cases(device, ["gemm.problem.backward.grouped"], ["bf16"], given=(given,))
    assert (results.cases[0].status, declined(results)) == ("fail", {})


def test_a_listed_bug_that_raises_at_every_size_stays_a_bug(monkeypatch):
    def fail():
        raise copy(NO)

    bug = KnownBug(
        title="No batches",
        package="numpy",
        backends=None,
        kernel=bool,
        effect=ERROR,
        context="*",
        when="a batch",
        trigger=lambda problem: problem.batch,
        witness=lambda device: raised(fail),
    )
    monkeypatch.setattr(examining, "known_bugs", lambda: [bug])
    monkeypatch.setattr("xconform.conformance.engine.explain.witnessing.origin", lambda _: ("", ""))
    device = refusing(lambda problem: problem.batch)
    device.facts = replace(device.facts, versions={"numpy": "2"})
    results = run_cases(device, ["gemm.batch.dense"], ["f64"])
    assert (results.cases[0].known, declined(results)) == ("No batches", {})


def test_the_neighbour_of_a_listed_bugs_problem_may_be_declined(monkeypatch):
    """With a side of 1 the padding is no option that is known to be declined, so it is tried."""

    def is_one_row(problem):
        return problem.m == 1

    told = {"title": "One row", "package": "numpy", "backends": None, "when": "M = 1"}
    bug = KnownBug(**told, kernel=bool, effect=WRONG, trigger=is_one_row, witness=lambda _: True)
    monkeypatch.setattr(examining, "known_bugs", lambda: [bug])
    device = refusing(
        lambda problem: not (problem.out.is_dense or is_one_row(problem)),
        multiply=lambda self, call, a, b: a @ b + is_one_row(call.problem),
    )
    device.facts = replace(device.facts, versions={"numpy": "2"})
    given = Line.parse("f64 1x1x9 out=pad1")
    results = run_cases(device, ["gemm.problem"], ["f64"], given=(given,))
    assert results.cases[0].known == "One row"
    assert [one.title for one in results.findings] == ["One row"]


@pytest.mark.parametrize("effect", [ERROR, WRONG])
def test_a_wrong_answer_to_the_first_question_is_not_lost(monkeypatch, effect):
    """Nor is it put down to a listed bug that only raises, or that this machine does not have."""
    told = {"title": "Absent", "package": "numpy", "backends": None, "when": "always"}
    bug = KnownBug(**told, kernel=bool, effect=effect, trigger=bool, witness=lambda device: False)
    monkeypatch.setattr(examining, "known_bugs", lambda: [bug])
    calls = count()
    device = device_with(multiply=lambda self, call, a, b: a @ b + (next(calls) == 0))
    device.facts = replace(device.facts, versions={"numpy": "2"})
    assert run_case("gemm.plain", device, "f64").status == "flaky"


def test_the_plan_does_not_depend_on_the_cases_before_it():
    def draw(*rows):
        device = refusing(lambda problem: problem.c and by_column(problem))
        return run_cases(device, rows, ["f64"]).cases[-1].draw

    assert draw("gemm.combined") == draw("gemm.epilogue.bias", "gemm.combined")


def test_a_problem_that_needs_a_missing_compiler_is_told_and_not_blamed():
    device = refusing(lambda problem: problem.k == 1, MissingTool("there is no gcc"))
    record = run_case("gemm.shape.small", device)
    assert record.status == "pass"
    assert record.notes == ["Some problems were not checked: there is no gcc."]


def test_a_baseline_holds_what_the_library_took():
    def weakened(before, after):
        record = records.record_of(before, before.devices[0])
        return [x.detail for x in records.weakened(record, after.devices[0])]

    rows = ["gemm.plain"]  # which passes either way
    sound = run_cases(device_with(), rows, ["f64"])
    pair = run_cases(refusing(lambda p: p.batch and p.output == "inplace"), rows, ["f64"])
    narrow = run_cases(refusing(lambda p: p.batch), rows, ["f64"])
    told = "the library now declines batch: NotImplementedError: not here."
    assert weakened(sound, narrow) == weakened(pair, narrow) == [told]
    assert weakened(narrow, narrow) == weakened(narrow, sound) == []
    assert Kind.WEAKENED.red
    assert not judging.judge([narrow], Baseline()).reasons()


def test_a_record_from_before_libraries_were_asked_holds_only_its_lists():
    results = run_cases(refusing(lambda p: p.batch), ["gemm.plain"], ["f64"])
    (device,) = results.devices
    old = msgspec.structs.replace(records.record_of(results, device), declined={})
    assert not list(records.weakened(old, device))
    old.capabilities = {"numpy/dense/f64": {"calls": ["batch"]}}
    assert len(list(records.weakened(old, device))) == 1


def test_the_gate_reads_names_as_the_engine_writes_them():
    assert Declined(frozenset(), "").name == EVERY_PROBLEM
    assert Declined(frozenset("ba"), "").name == JOINT.join("ab")
