"""A known bug excuses its own problems and symptoms, where its witness shows, and nothing else."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.doubles import AnyKernel, NumpyKernel, device_with
from tests.faults.gemm import drops_last_term
from tests.faults.hidden import touches
from tests.running import make_case, run_case, run_cases
from xconform.conformance.engine import examining
from xconform.conformance.engine.explain import attribution, trials
from xconform.conformance.engine.ledger import Ledger
from xconform.conformance.engine.space.line import Line
from xconform.conformance.known import (
    EVERY_BACKEND,
    KnownBug,
    executorch_mm_empty,
    known_bugs,
    raised,
    torch_addmm_activation_skipped,
    torch_mm_amx_nan_leak,
)
from xconform.kernels import DType, Pace, Problem
from xconform.reports.gate import accepting, diff, judging
from xconform.reports.gate.baseline import Baseline
from xconform.reports.model.conditions import positive_conditions
from xconform.reports.model.effects import ANYWHERE, CRASH, ERROR, IMPRECISE, SLOW, WRONG

ODD_K = KnownBug(
    title="odd K loses a term",
    link="https://example.org/1",
    package="library",
    backends=["double"],
    kernel=lambda kernel: kernel.name == "numpy",
    effect=WRONG,
    shows=["wrong numbers", *ANYWHERE],
    when="odd K",
    trigger=lambda problem: problem.k % 2 == 1,
    witness=lambda device: True,
)
odd = drops_last_term(lambda p: p.k % 2)


@pytest.fixture
def having(monkeypatch):
    """Makes a device with planted steps, beside a list of one known bug."""

    def made(steps, bug=ODD_K, **changes):
        listed = replace(bug, **{"backends": ["double"], **changes})
        monkeypatch.setattr(examining, "known_bugs", lambda: [listed])
        device = device_with(**steps)
        device.facts = replace(device.facts, versions={bug.package: "any"})
        return device

    return made


def test_a_listed_read_past_an_operand_is_tried_at_a_fence(having):
    """Inside guard bands the read is harmless, and elsewhere it might end the worker."""
    steps = touches("a", True, lambda problem: problem.k % 2)
    record = run_case("gemm.shape.small", having(steps, overreads="a", context="*", shows=None))
    assert record.known == ODD_K.title, record.message


def small(device):
    return run_case("gemm.shape.small", device)


def test_a_known_failure_stays_a_failure_and_a_finding(having):
    results = run_cases(having(odd), ["gemm.shape.small", "gemm.shape.tails"])
    assert {(c.status, c.known, c.link) for c in results.cases} == {
        ("fail", ODD_K.title, ODD_K.link)
    }
    assert [(x.known, x.reach, len(x.cases)) for x in results.findings] == [
        (ODD_K.title, "edge", 2)
    ]


@pytest.mark.parametrize("dtype", ["f32", "i8"])
def test_its_example_is_tried_on_every_kernel_unless_it_is_a_dear_one_of_a_slow_path(
    having, dtype, monkeypatch
):
    monkeypatch.setattr(trials, "_NOMINAL_SECONDS", -1)  # its conditions need not be learned

    def deep(problem):
        return problem.k > 2**19

    steps = {"multiply": lambda self, call, a, b: a @ b + deep(call.problem)}
    steps["pace"] = lambda self, dtype: Pace(gflops=0.35, tile=16)
    bug = {"trigger": deep, "kernel": lambda kernel: False, "examples": [f"{dtype} 1x1x524289"]}
    assert run_case("gemm.search", having(steps, **bug), dtype).status == "fail"
    assert run_case("gemm.search", having(steps, effect=SLOW, **bug), dtype).status == "pass"


@pytest.mark.parametrize("on_whole_numbers", [False, True])
def test_known_imprecision_explains_why_a_kernel_is_not_timed(having, on_whole_numbers):
    def multiply(self, call, a, b):
        return a @ b + (on_whole_numbers or (a != a.round()).any())

    device = having({"multiply": multiply}, effect=IMPRECISE, trigger=lambda problem: True)
    record = run_case("performance.throughput", device)
    assert (record.status, record.known) == ("fail", None if on_whole_numbers else ODD_K.title)


@pytest.mark.parametrize("always", [True, False])
def test_dear_problems_in_its_trigger_are_left_out_only_if_it_spoils_all(having, always):
    case = make_case(
        "gemm.plain", having(drops_last_term(lambda p: p.k % 2 and (always or p.m > 3)))
    )
    for size in ("3x3x3", "4x4x5", "5x5x7", "700x700x701"):
        case.attempt(Line.parse(f"f32 {size}"))
    assert len(case.ledger.spared) == always


@pytest.mark.parametrize("effect", [WRONG, ERROR])
def test_a_result_that_is_wrong_only_in_the_screen_is_known_only_as_a_wrong_answer(having, effect):
    answers = [1]
    steps = {"multiply": lambda self, call, a, b: a @ b + (answers.pop() if answers else 0)}
    ledger = make_case("gemm.plain", having(steps, effect=effect)).ledger
    ledger.check_all([Line.parse("f32 90x80x71 rows=picked")])
    assert [failed.known for failed in ledger.failures] == [effect == WRONG]


@pytest.mark.parametrize(("k", "is_known"), [(7, True), (8, False)])
def test_a_failure_that_comes_only_once_is_known_in_its_trigger_whatever_the_values(
    having, k, is_known
):
    """An output that is left unwritten holds whatever was there, which may be the right answer."""
    answers = [1]
    steps = {"multiply": lambda self, call, a, b: a @ b + (answers.pop() if answers else 0)}
    case = make_case("gemm.plain", having(steps))
    case.attempt(Line.parse(f"f32 9x9x{k} values=zeros"))
    assert [(failed.fault.flaky, failed.known) for failed in case.failures] == [(True, is_known)]


@pytest.mark.parametrize(("k", "is_known"), [(3, True), (22, False)])
def test_a_failure_that_comes_only_once_is_known_by_the_call_that_had_it(having, k, is_known):
    answers = {k: 1}
    steps = {"multiply": lambda self, call, a, b: a @ b + answers.pop(call.problem.k, 0)}
    case = make_case("gemm.plain", having(steps))
    case.attempt(Line.parse("f32 9x9x6 values=zeros history=queued"))
    assert [(failed.fault.flaky, failed.known) for failed in case.failures] == [(True, is_known)]


def test_it_is_known_where_only_the_check_of_a_result_scale_meets_it(having):
    case = make_case("gemm.epilogue.result-scale", having(odd), "e4m3")
    case.attempt(Line.parse("e4m3 9x9x3 out-dtype=e4m3 result-scale=yes values=result-scale"))
    assert [failed.known for failed in case.failures] == [True]


def test_it_hides_no_other_failure_in_the_case(having):
    record = small(having(drops_last_term(lambda p: p.k % 2 or p.m > 15)))
    assert record.known is None
    assert [positive_conditions(one.when) for one in record.findings if not one.upstream] == [
        ["M >= 16"]
    ]


def test_it_needs_its_witness_its_kernel_and_a_neighbour_that_passes(having):
    assert small(having(odd, witness=lambda device: False)).known is None
    assert small(having(odd, witness=lambda device: 1 / 0)).known is None
    assert small(having(odd, kernel=lambda kernel: False)).known is None
    everywhere = small(having(drops_last_term(lambda p: True)))
    assert [one.upstream for one in everywhere.findings] == [False]


@pytest.mark.parametrize("backend", ["cpu", "cuda", "xpu", "npu"])
def test_it_excuses_only_the_backends_that_it_names(having, backend):
    for backends, excused in ((["cpu"], backend == "cpu"), (EVERY_BACKEND, True)):
        device = having(odd, backends=backends)
        device.type = backend
        assert bool(small(device).known) == excused


def test_shipped_bugs_belong_to_the_code_that_has_them():
    def listed(type, *packages):
        device = SimpleNamespace(type=type, facts=SimpleNamespace(versions=packages))
        return {bug.id for bug in known_bugs() if bug.belongs_to(device)}

    cpu, xpu = listed("cpu", "torch"), listed("xpu", "torch")
    nvidia, amd = listed("cuda", "torch", "cuda"), listed("cuda", "torch", "hip")
    assert "torch-mm-bf16-odd-k-inf" in cpu - nvidia - xpu
    assert "torch-matmul-folded-out" in cpu & nvidia & xpu
    assert "torch-int8pack-cuda-column-major" in amd - cpu - xpu
    assert nvidia - amd == {bug.id for bug in known_bugs() if bug.id.startswith("cublas")}
    assert "cublas-split-k-tail" in nvidia


def test_it_needs_its_symptoms_and_the_answer_that_it_foretells(having):
    nan = {"multiply": lambda self, call, a, b: a @ b * (np.nan if call.problem.k % 2 else 1)}
    assert small(having(nan)).known is None

    def gives(problem, values):
        a, b = values["a"][..., :-1], values["b"][..., :-1, :]
        return problem.reference({**values, "a": a, "b": b})

    assert small(having(odd, gives=gives)).known
    more = {"multiply": lambda self, call, a, b: a @ b + call.problem.k % 2}
    assert small(having(more, gives=gives)).known is None


@pytest.mark.parametrize("anywhere", [False, True])
def test_a_bug_that_needs_nan_is_known_inside_another_operation(having, anywhere):
    bug = torch_mm_amx_nan_leak.BUG

    class Leaks(AnyKernel):
        def compute(self, problem, values):
            next_row = np.roll(values["a"][..., :1], -1, -2)
            leaks = anywhere or bug.covers(problem)
            return problem.reference(
                {**values, "a": values["a"] + 0 * next_row if leaks else values["a"]}
            )

    device = having({}, bug, kernel=lambda kernel: True, witness=lambda device: True)
    device.kernel = Leaks()
    record = run_case("gemm.values.nonfinite.fused", device, "bf16")
    assert (record.status, record.known) == ("fail", None if anywhere else bug.title)


def test_an_error_is_known_only_if_it_comes_from_where_the_witnesss_does(having):
    def raising(how):
        return {"validate": lambda self, call: call.problem.k % 2 and how()}

    def planted():
        raise ValueError("planted")

    error = {"effect": ERROR, "shows": None, "witness": lambda device: raised(lambda: int("x"))}
    assert small(having(raising(lambda: int("y")), **error)).known
    assert small(having(raising(planted), **error)).known is None
    assert small(having(raising(lambda: [][0]), **error)).known is None


@pytest.mark.parametrize("problem", ["4x4x0", "4x4x1 history=queued"])
def test_a_bug_of_empty_products_that_needs_an_earlier_call_is_known(having, problem):
    def multiply(self, call, a, b):
        if call.problem.k:
            self.last = a @ b
        return a @ b + (not call.problem.k) * getattr(self, "last", np.zeros(0)).any()

    bug = executorch_mm_empty.BUG
    device = having({"multiply": multiply}, bug, kernel=lambda _: True, witness=lambda _: True)
    case = make_case("gemm.plain", device)
    assert case.attempt(Line.parse("f32 5x5x5"))
    assert not case.attempt(Line.parse(f"f32 {problem}"))
    assert {failed.known for failed in case.failures} == {True}


def test_a_bug_that_a_baselines_machine_did_not_have_is_red(having, tmp_path):
    rows = ["gemm.plain", "gemm.shape.small"]
    sound = run_cases(having({}, witness=lambda device: False), rows)
    broken = run_cases(having(odd), rows)
    accepting.accept([sound], path := tmp_path / "b.toml", Baseline())
    assert judging.judge([broken], Baseline.load([path])).reasons() == ["1 new finding"]
    assert judging.judge([broken], Baseline()).reasons() == []
    assert diff.compare(sound, broken).reasons() == ["1 new finding"]
    accepting.accept([broken], path, Baseline())
    assert judging.judge([broken], Baseline.load([path])).reasons() == []


def inside(bug):
    texts = (*bug.examples, "f32 2x2x40", "f32 2x2x40 batch=3", "f32 1x6x4 bias=row")
    line = next(line for line in map(Line.parse, texts) if bug.covers(line.product))
    recipe = dict(line.recipe)
    for side in range(3):  # the example of a slow path is large
        for short in (x + recipe["size"][side] % 8 for x in (8, 64, 512)):
            size = tuple(min(x, short) if i == side else x for i, x in enumerate(recipe["size"]))
            if bug.covers(Problem.build(line.product.dtype, {**recipe, "size": size})):
                recipe["size"] = size
    return Line(Problem.build(line.product.dtype, recipe), recipe)


@pytest.mark.parametrize(
    "bug", [x for x in known_bugs() if "dense" in x.operations], ids=lambda x: x.id
)
@pytest.mark.parametrize("fault", ["NaN", "error"])
def test_another_fault_inside_a_shipped_bugs_trigger_is_red(having, bug, fault, monkeypatch):
    """NaN where the bug is absent or cannot give it, and an error even where it is present."""

    def launch(self, call, stream=None):
        NumpyKernel.launch(self, call)
        if bug.covers(call.problem) and (fault == "error" or not call.out.size):
            raise RuntimeError("planted")
        if bug.covers(call.problem):
            call.out.over(call.out.buffer)[...] = 99 if call.out.dtype is DType.I32 else np.nan

    line = inside(bug)
    # It need not be explained, and some examples have millions of rows.
    monkeypatch.setattr(attribution, "plainest", lambda examiner, fault: fault)
    monkeypatch.setattr(Ledger, "_tried_again", lambda self, fault: fault)
    monkeypatch.setattr(attribution, "_can_be_varied", lambda examiner, fault: False)
    problem, dtype = line.product, line.product.dtype
    ones = {name: np.ones(x.layout.shape) for name, x in problem.operands.items() if not x.unread}
    gives_nan = all(np.isnan(one).any() for one in bug.answers(problem, ones))
    shows_nan = bug.shows is None or any("NaN" in symptom for symptom in bug.shows)
    could_be_it = fault == "NaN" and bug.effect == WRONG and gives_nan and shows_nan
    shown = bug.effect != CRASH and not could_be_it and raised(lambda: int("x"))
    device = having({"launch": launch}, bug, kernel=lambda _: True, witness=lambda _: shown)
    case = make_case("gemm.plain", device, dtype)
    case.ledger.examiner.bugs = [x for x in case.ledger.examiner.bugs if x.effect != CRASH]
    assert not case.attempt(line)
    assert not case.failures[0].known


@pytest.mark.parametrize("data", range(8))
@pytest.mark.parametrize("problem", ["1x2x2 bias=full", "1x3000x7 bias=Mx1"])
def test_a_bug_that_real_values_meet_first_is_known_though_a_few_whole_numbers_are_lucky(
    having, problem, data
):
    """A skipped ReLU shows only where the bias is negative, and here it has one or two elements."""
    line = Line.parse(f"fused f16 {problem} alpha=0 values=normal")

    class Skipping(AnyKernel):
        def compute(self, problem, values):
            skips = not problem.alpha and problem.size == line.product.size
            return replace(problem, activation="" if skips else problem.activation).reference(
                values
            )

    bug = torch_addmm_activation_skipped.BUG
    device = having({}, bug, kernel=lambda kernel: True, witness=lambda device: True)
    device.kernel = Skipping()
    case = make_case("tolerance.bound.fused", device, "f16")
    draws = (case.fit.adopt(replace(line, data=data + 100 * turn)) for turn in range(30))
    assert not all(map(case.attempt, draws))
    assert [failed.cause.bug and failed.cause.bug.title for failed in case.failures] == [bug.title]
