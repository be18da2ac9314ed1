"""One slip is one finding with its conditions, and a baseline holds it and nothing more."""

from contextlib import contextmanager
from dataclasses import replace
from itertools import count, groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.doubles import AnyKernel, NumpyDevice, NumpyKernel, cut, device_with
from tests.faults.gemm import drops_last_term, misreads
from tests.faults.hidden import touches
from tests.running import make_case, run_case, run_cases
from xconform.conformance.engine import outcome
from xconform.conformance.engine.explain import attribution, trials
from xconform.conformance.engine.run.sandbox import Sandbox
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import NoSandbox
from xconform.conformance.records import verdict_of
from xconform.devices.workbench import Workbench
from xconform.kernels import Capability
from xconform.kernels.kernel import Route
from xconform.reports.gate import accepting, diff, judging, terminal
from xconform.reports.gate.baseline import Baseline
from xconform.reports.gate.changes import Kind
from xconform.reports.model.conditions import Profile, implies, span_of
from xconform.reports.model.findings import gathered

ROWS = ["gemm.plain", "gemm.shape.small", "gemm.layout.transposed", "gemm.epilogue.scalars"]
WIDE = ["gemm.shape.small", "gemm.epilogue.scalars", "gemm.shape.empty", "gemm.state.buffers"]
WIDE += ["tolerance.probe.input-bits"]


def checked(device, *problems):
    return results_of(device, *problems).findings


def results_of(device, *problems):
    """Of just these, in one case for each operation and dtype."""
    lines = [Line.parse(x if x[0].isalpha() else f"f32 {x}") for x in problems]
    verdicts = []
    for (operation, dtype), group in groupby(
        lines, lambda x: (x.product.operation, x.product.dtype)
    ):
        id = "gemm.plain" if operation == "dense" else f"gemm.sweep.{operation}"
        case, some = make_case(id, device, dtype), list(group)
        row = replace(case.requirement, test=lambda case, some=some: case.ledger.check_all(some))
        spec = replace(case.spec, requirement=replace(row, must_include=None))
        verdicts.append(verdict_of(outcome.run_case(spec, case.settings)))
    results = run_cases(device, [])
    results.cases = [verdict.record for verdict in verdicts]
    results.findings = gathered((x for one in verdicts for x in one.findings), results.cases)
    return results


def last_element(when, change=1):
    def store(self, call, result):
        if when(call.problem):
            result = np.broadcast_to(result, call.out.shape).copy()
            result[..., -1:, -1:] += change
        NumpyKernel.store(self, call, result)

    return {"store": store}


ACCEPTED = last_element(lambda p: p.m % 16 == 3)
K_TAIL = drops_last_term(lambda p: p.k % 32 == 7)
SLIPS = {
    "M % 16 = 3": (ACCEPTED, "ordinary"),
    "K % 32 != 0, K >= 33": (drops_last_term(lambda p: p.k > 32 and p.k % 32), "ordinary"),
    "N % 128 in 1-80": (last_element(lambda p: 0 < p.n % 128 <= 80), "ordinary"),
    "A column-major, M >= 9": (
        last_element(lambda p: p.m > 8 and p.a.strides[-2] == 1),
        "ordinary",
    ),
    "M*N*K >= 32769": (last_element(lambda p: p.m * p.n * p.k > 32768), "ordinary"),
    "beta < 0": (last_element(lambda p: p.beta < 0), "edge"),
    "K % 8 = 3, M > N": (last_element(lambda p: p.m > p.n and p.k % 8 == 3), "ordinary"),
    "K = 0": (last_element(lambda p: p.k == 0), "edge"),
    "any product": (last_element(lambda p: True), "ordinary"),
}


@pytest.mark.parametrize("conditions", SLIPS)
def test_one_slip_is_one_finding(conditions):
    steps, reach = SLIPS[conditions]
    (finding,) = run_cases(device_with(**steps), WIDE).findings
    assert (finding.title, finding.reach) == (f"f32, {conditions}", reach)
    assert finding.effect == "wrong answer"


@pytest.mark.parametrize(("name", "seed"), [("alpha", 0), ("beta", 1)])
def test_a_tiny_scalar_that_counts_as_0_is_one_finding(name, seed):
    def flushed(p):
        return replace(p, **{name: 0.0}) if abs(getattr(p, name)) < 1e-7 else p

    device = device_with(**misreads("problem", flushed))
    (finding,) = run_cases(device, ["tolerance.bound.scalars"], seed=seed).findings
    assert finding.title == f"f32, {name} tiny"


@pytest.mark.parametrize(("dtype", "load"), [("i8", 2), ("f16", 4), ("f16", 8), ("f16", 16)])
def test_a_misaligned_load_is_named_by_its_width(dtype, load):
    device = device_with(**last_element(lambda p: p.a.offset * p.dtype.itemsize % load))
    (finding,) = run_cases(device, ["gemm.alignment"], [dtype]).findings
    assert finding.title == f"{dtype}, A offset off {load} bytes"


def test_a_choice_that_the_kernel_makes_by_default_does_not_keep_a_rule_from_being_found():
    """Dropping such a choice brings it back, so a search for the plainest could go in circles."""

    class Misaligned(AnyKernel):
        def capability_for(self, operation, dtype):
            return Capability(calls=("addmm", "bias", "relu", "gelu"))

        def compute(self, problem, values):
            return problem.reference(values) + 3 * (problem.a.offset % 2)

    device = NumpyDevice(kernel=Misaligned())
    (finding,) = checked(device, "fused f16 9x9x9 bias=1x1 alpha=2 a.offset=1")
    assert finding.title == "f16, fused, A offset off 4 bytes"


def test_an_error_on_some_empty_products_is_not_said_to_be_on_all():
    def validate(self, call):
        if call.problem.batch and call.c and not call.problem.m:
            raise RuntimeError("C does not fit")

    (finding,) = checked(device_with(validate=validate), "0x9x9 batch=3 bias=full")
    assert {"M = 0", "a batch"} <= set(finding.when)


def test_a_slip_on_contiguous_operands_is_one_finding_whatever_a_side_of_1_strides():
    def misread(p):
        return p.a.offset % 4 and p.a.over(np.empty(p.a.offset + p.a.span)).flags.c_contiguous

    rows = ["gemm.alignment", "gemm.call.matmul", "gemm.combined"]
    (finding,) = run_cases(device_with(**last_element(misread)), rows).findings
    assert finding.title == "f32, A offset off 16 bytes"


@pytest.mark.parametrize(("dense_too", "title"), [(True, "f32, "), (False, "f32, fused, ")])
def test_a_slip_of_the_dense_product_is_the_same_finding_in_an_operation(dense_too, title):
    def doubles(problem, values):
        slips = problem.m % 16 == 3 and (dense_too or problem.operation == "fused")
        return {"a": values["a"] * (1 + slips)}

    (finding,) = checked(of_operations(doubles), "fused f32 35x9x8", "19x8x39")
    assert (finding.title, len(finding.cases)) == (title + "M % 16 = 3", 1 + dense_too)


def test_a_slip_that_needs_a_row_bias_is_in_ordinary_use():
    device = device_with(**last_element(lambda p: p.c and p.c.shape == (p.n,)))
    (finding,) = run_cases(device, ["gemm.epilogue.bias"]).findings
    assert finding.reach == "ordinary"


def of_operations(change):
    """A device whose kernel takes every operation, and computes on `change(problem, values)`."""

    class Slipping(AnyKernel):
        def capability_for(self, operation, dtype):
            return Capability()

        def compute(self, problem, values):
            return problem.reference({**values, **change(problem, values)})

    return NumpyDevice(kernel=Slipping())


def clamps_weights(problem, values):
    return {"q": np.maximum(values["q"], -127)}


OF_OPERATIONS = {
    "w8a16, quantized, with some values": (
        clamps_weights,
        ["quantized w8a16 64x128x96", "quantized w8a16 9x33x256 values=normal"],
    ),
    "w4a16, quantized, more than 8 groups along K": (
        lambda p, v: {"scales": v["scales"] * (1 + (len(v["scales"]) > 8))},
        ["quantized w4a16 5x9x320 group=32", "quantized w4a16 9x5x1280 group=128"],
    ),
    "f32, grouped, a group of 1": (
        lambda p, v: {"b": v["b"] * (1 + (1 in np.diff((0, *p.ends))) * bool(p.ragged))},
        ["grouped f32 1x9x8", "grouped f32 5x16x33 groups=5"],
    ),
}


@pytest.mark.parametrize("title", OF_OPERATIONS)
def test_a_slip_that_no_size_explains_is_one_finding(title):
    change, problems = OF_OPERATIONS[title]
    assert [one.title for one in checked(of_operations(change), *problems)] == [title]


@pytest.mark.parametrize("seed", range(2))
def test_a_slip_of_layout_that_equal_values_can_hide_is_not_one_of_values(seed):
    class IgnoresStrides(AnyKernel):
        def load(self, view, name):
            dense = replace(view, strides=(view.shape[-1], 1)) if name == "scales" else view
            return super().load(dense, name)

    problem = f"quantized w4a16 9x33x256 scales=column-major data={seed}"
    findings = checked(NumpyDevice(kernel=IgnoresStrides()), problem)
    assert findings
    assert not any("with some values" in one.when for one in findings)


def test_an_accepted_fault_of_values_is_held_by_its_pins_and_excuses_no_other(tmp_path):
    def run(change, seed):
        sizes = ("64x128x96", "7x65x256") if seed else ("33x200x128", "16x99x160")
        return results_of(of_operations(change), *(f"quantized w8a16 {x}" for x in sizes))

    accepting.accept([run(clamps_weights, 0)], path := tmp_path / "b.toml", Baseline())
    assert not gate(run(clamps_weights, 0), path).reasons()
    assert gate(run(lambda p, v: {"a": v["a"] * (1 + (p.m % 4 == 3))}, 1), path).reasons()


def test_two_slips_are_two():
    problems = (
        f"{dtype} {x}" for dtype in ("f32", "bf16") for x in ("19x8x39", "20x9x71", "35x9x8")
    )
    findings = checked(device_with(**ACCEPTED, **K_TAIL), *problems)
    assert {one.title for one in findings} == {
        f"f32 and bf16, {x}" for x in ("M % 16 = 3", "K % 32 = 7")
    }


def test_a_loss_of_precision_is_one_finding_whichever_check_meets_it():
    device = device_with(multiply=lambda self, call, a, b: cut(a, 11) @ cut(b, 11))
    kinds = ("whole", "normwise", "normal", "input-bits", "mixed-scales")
    (finding,) = checked(device, *(f"9x128x33 values={kind}" for kind in kinds))
    assert (finding.effect, finding.title) == ("less precise than declared", "f32, any product")


def summing(step, lost=lambda p: 0):
    """A kernel that rounds to the output type after each `step` terms, and loses the last few."""

    def compute(self, problem, values):
        total, a, k = 0, values["a"], np.arange(problem.k)
        width = max(step, problem.k // 16) if step else problem.k or 1
        for start in range(0, problem.k or 1, width):
            kept = (k >= start) & (k < min(start + width, problem.k - lost(problem)))
            total = total + problem.reference({**values, "a": a * kept})
            total = total.astype(problem.out_dtype.numpy).astype(float)
        return total

    return NumpyDevice(kernel=type("Planted", (AnyKernel,), {"compute": compute})())


def long_sums(dtype):
    return [f"quantized {dtype} {x}" for x in ("16x32x1024", "5x9x512", "9x16x256 values=normal")]


@pytest.mark.parametrize("dtype", ["w4a16", "w8a16"])
def test_a_narrow_accumulator_under_integer_weights_is_one_loss_of_precision(dtype, monkeypatch):
    monkeypatch.setattr(trials, "_MOST_TRIALS", 60)  # its rule does not matter
    (finding,) = checked(summing(32), *long_sums(dtype))
    assert finding.effect == "less precise than declared"


@pytest.mark.parametrize("dtype", ["w4a16", "w8a16"])
def test_a_term_that_long_sums_lose_is_still_a_wrong_answer(dtype, monkeypatch):
    monkeypatch.setattr(trials, "_MOST_TRIALS", 60)
    findings = checked(summing(0, lambda p: p.k > 256), *long_sums(dtype))
    assert {one.effect for one in findings} == {"wrong answer"}


@pytest.mark.parametrize("size", ["1x3000x7", pytest.param("1x3000x900", marks=pytest.mark.slow)])
def test_a_wrong_answer_that_rests_on_one_sign_is_no_loss_of_precision(size, monkeypatch):
    """A skipped ReLU shows only where the bias is negative, and here that has one element."""
    monkeypatch.setattr(trials, "_MOST_TRIALS", 60)

    class Skipping(AnyKernel):
        def compute(self, problem, values):
            return (problem if problem.alpha else replace(problem, activation="")).reference(values)

    lines = (f"fused f16 {size} bias=Mx1 alpha=0 values=normal data={x}" for x in range(16))
    findings = (one for line in lines for one in checked(NumpyDevice(kernel=Skipping()), line))
    assert {one.effect for one in findings} == {"wrong answer"}


def test_the_minimiser_ends_though_each_round_leads_to_the_same_problem_on_new_data(monkeypatch):
    rounds = count(1)

    def on_new_data(examiner, fault):
        data = next(rounds)
        assert data < 10
        return replace(fault, line=replace(fault.line, data=100 * data))

    monkeypatch.setattr(attribution, "plainest", on_new_data)
    (finding,) = checked(device_with(**ACCEPTED), "19x8x39")
    assert finding.title == "f32, M % 16 = 3"


def only_plain(self, p):
    return None if not (p.c or p.batch) and all(x.is_dense for x in p.layouts.values()) else "no"


@pytest.mark.parametrize(
    ("seconds", "steps"),
    [
        (0.06, touches("a", True, lambda p: p.m * p.k % 32 % 3)),
        (0.15, touches("a", True, lambda p: p.m > 1 and p.k % 32) | {"refuses": only_plain}),
    ],
    ids=["no rule", "a K tail, which looks like unaligned rows"],
)
def test_a_stray_read_is_one_finding_where_few_deaths_can_be_afforded(monkeypatch, seconds, steps):
    monkeypatch.setattr(trials, "_NOMINAL_SECONDS", seconds)
    sizes = ("5x7x9", "33x20x71", "65x17x130", "129x3x47")
    (finding,) = checked(device_with(**steps), *(f"f16 {x} memory=fence-after" for x in sizes))
    assert finding.title == "f16, unmapped memory after A, no rule found"


def test_the_rule_of_an_error_does_not_take_in_problems_that_are_only_wrong():
    def validate(self, call):
        if call.problem.n > 40:
            raise ValueError("planted")

    findings = checked(device_with(**last_element(lambda p: True), validate=validate), "5x50x7")
    assert [one.title for one in findings] == ["f32, N >= 41"]


def test_there_is_no_rule_where_no_condition_tells_failures_from_passes():
    (finding,) = checked(device_with(**last_element(lambda p: p.a.offset == 1)), "9x8x7 a.offset=1")
    assert finding.title == "f32, no rule found"


def test_an_error_in_the_screen_that_does_not_come_again_is_a_finding():
    calls = count()

    def validate(self, call):
        if call.problem.m == 90 and not next(calls):
            raise ValueError("planted")

    (finding,) = checked(device_with(validate=validate), "90x80x70 rows=picked")
    assert (finding.effect, finding.title) == ("spurious error", "f32, only sometimes")


def test_a_problem_that_has_no_sandbox_is_neither_passed_nor_lost(monkeypatch):
    def refuse(*_):
        raise NoSandbox("the device is in use")

    monkeypatch.setattr(Sandbox, "run", refuse)
    ledger = make_case("gemm.plain", device_with()).ledger
    line = Line.parse("f32 4x4x4 memory=fence-after")
    assert (ledger.replay(line), ledger.attempt(line), ledger.spared) == (None, False, [line])


def test_a_fault_that_comes_and_goes_is_one_finding():
    dice = np.random.default_rng(0)
    (finding,) = run_cases(
        device_with(**last_element(lambda p: dice.random() < 0.5)), ROWS
    ).findings
    assert finding.title == "f32, only sometimes"


def second_call():
    def again(problem, last=[None]):  # noqa: B006
        same, last[0] = last[0] == problem.size, problem.size
        return same

    return last_element(again)


def cached_by_address():
    def multiply(self, call, a, b, cache={}):  # noqa: B006
        key = call.a.buffer.ctypes.data, call.b.buffer.ctypes.data, call.problem
        return cache.setdefault(key, a @ b)

    return {"multiply": multiply}


STATE = ["gemm.plain", "gemm.shape.small", "gemm.state.buffers", "gemm.state.sequence"]


@pytest.mark.parametrize(
    ("steps", "needs"),
    [(second_call, "a call of the same size"), (cached_by_address, "a call on the same buffers")],
)
def test_a_fault_of_state_names_the_earlier_call_and_no_size(steps, needs):
    (finding,) = run_cases(device_with(**steps()), STATE).findings
    assert finding.title == f"f32, after {needs}"


def test_a_fault_of_large_values_is_not_one_of_any_product():
    def multiply(self, call, a, b):
        return a @ b + 3 * (a[np.isfinite(a)] > 100).any()

    kinds = ("accumulator history=same-size", "rounding", "mixed-scales", "input-range")
    findings = checked(device_with(multiply=multiply), *(f"40x30x20 values={x}" for x in kinds))
    assert [one.when[0] for one in findings] == ["very large or small values"]


def test_a_loss_of_precision_in_large_products_has_their_sizes():
    def multiply(self, call, a, b):
        return cut(a, 8) @ cut(b, 8) if min(call.problem.size) >= 128 else a @ b

    (finding,) = checked(device_with(multiply=multiply), "200x300x150 values=normal")
    assert finding.title == "f32, M >= 128, N >= 128, K >= 128"
    assert "the inputs are rounded to bf16" in finding.message


def test_a_changed_input_is_not_out_of_bounds():
    def store(self, call, result):
        NumpyKernel.store(self, call, result)
        call.a.over(call.a.buffer)[...] = 0

    (finding,) = checked(device_with(store=store), "5x6x7")
    assert finding.effect != "out of bounds"
    assert "of the input a were changed" in finding.message


def test_each_of_two_faults_has_its_own_proof_and_only_a_true_cause():
    first, second = checked(device_with(**ACCEPTED, **K_TAIL), "19x8x39", "35x9x8", "20x9x71")
    assert {first.problem, second.problem} == {"f32 3x1x1", "f32 1x1x7"}
    for finding in (first, second):
        is_tail = finding.problem == "f32 1x1x7"
        assert ("likely cause" in finding.message) == ("(a K tail)" in finding.message) == is_tail


def test_failures_without_a_rule_join_one_that_is_confirmed_later(monkeypatch):
    answers = [lambda probe: None, attribution.confirmed_rule]
    monkeypatch.setattr(attribution, "confirmed_rule", lambda probe: answers.pop(0)(probe))
    (finding,) = checked(device_with(**ACCEPTED), "19x8x39", "35x9x8")
    assert (finding.title, answers) == ("f32, M % 16 = 3", [])


SCATTERED = {(7, 9, 11), (21, 30, 50)}


def routed(self, problem):
    return Route("split-k" if problem.size in SCATTERED else "tiled", fast=True)


def test_failures_in_one_kernel_of_the_library_are_one_finding_that_names_it():
    device = device_with(**last_element(lambda p: p.size in SCATTERED), route=routed)
    (finding,) = checked(device, "7x9x11", "21x30x50")
    assert finding.message.endswith("the library's kernel: split-k")
    assert finding.failing == ["f32 21x30x50"]


def test_the_kernel_that_takes_plain_products_does_not_join_two_faults():
    steps = last_element(lambda p: p.m % 16 == 3 or p.k > 99)
    findings = checked(device_with(**steps, route=routed), "19x8x39", "20x9x100")
    assert {one.title for one in findings} == {"f32, M % 16 = 3", "f32, K >= 100"}


def test_a_traced_kernel_is_named():
    class Tracing(Workbench):
        seconds_per_element = None

        @contextmanager
        def tracing(self, names):
            yield lambda: names.append({"gemm_128x64"})

    device = device_with(**ACCEPTED)
    device.workbench = lambda: Tracing(device)
    (finding,) = checked(device, "19x8x39")
    assert finding.message.endswith("the library's kernel: gemm_128x64")


PLAN = ("19x8x39", "35x9x8 bias=row", "7x9x11", "64x64x64")
OTHER_PLAN = ("51x5x7", "3x12x16 bias=row", "20x4x4", "23x9x8", "8x8x11")


def gate(results, path):
    return judging.judge([results], Baseline.load([path]))


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    results = results_of(device_with(**ACCEPTED), *PLAN)
    accepting.accept([results], path := tmp_path_factory.mktemp("gate") / "b.toml", Baseline())
    return results, path


WORSE = {
    "wider": last_element(lambda p: p.m % 4 == 3),
    "everywhere": last_element(lambda p: True),
    "one size more": last_element(lambda p: p.m % 16 == 3 or p.m == 20),
    "a second": ACCEPTED | drops_last_term(lambda p: p.k % 4 == 3),
    "NaN in its place": last_element(lambda p: p.m % 16 == 3, np.nan),
    "a second inside it": ACCEPTED | drops_last_term(lambda p: p.m % 16 == 3),
}


def test_under_another_plan_the_accepted_bug_is_green_and_a_worse_one_red(accepted):
    base, path = accepted
    for name, steps in {"accepted": ACCEPTED, **WORSE}.items():
        results = results_of(device_with(**steps), *OTHER_PLAN)
        for found in (gate(results, path), diff.compare(base, results)):
            assert bool(found.reasons()) == (name != "accepted"), terminal.verdict(found, [])


def test_an_entry_holds_to_its_dtype_and_to_what_the_bug_spared(accepted, tmp_path):
    assert gate(results_of(device_with(**ACCEPTED), *PLAN, "f16 19x8x39"), accepted[1]).reasons()
    plain_only = device_with(**last_element(lambda p: p.m % 16 == 3 and not p.c))
    accepting.accept([results_of(plain_only, *PLAN)], path := tmp_path / "b.toml", Baseline())
    assert not gate(results_of(plain_only, *OTHER_PLAN), path).reasons()
    assert [x.when for x in Baseline.load([path]).layers[0].expect] == [
        ("M % 16 = 3", "without a bias")
    ]
    assert gate(accepted[0], path).reasons()


def test_update_keeps_reasons_as_a_bug_widens_and_drops_the_entry_once_it_is_mended(
    accepted, tmp_path
):
    path, ours = (
        tmp_path / "b.toml",
        '# see the tracker\n[[expect]]\nlink = "https://example.org/1"',
    )
    text = accepted[1].read_text().replace("\n[[expect]]", f"\n{ours}")
    path.write_text(text.replace("wrong answer: f32, M % 16 = 3", "our tail"))
    accepting.accept([wider := results_of(device_with(**WORSE["wider"]), *PLAN)], path, Baseline())
    (entry,) = Baseline.load([path]).layers[0].expect
    assert (entry.reason, entry.when, ours in path.read_text()) == (
        "our tail",
        ("M % 4 = 3",),
        True,
    )
    assert not gate(wider, path).reasons()
    assert (wider.findings[0].known, wider.findings[0].link) == (
        "our tail",
        "https://example.org/1",
    )

    mended = results_of(device_with(), *PLAN)
    assert [(c.kind, c.detail) for c in gate(mended, path).changes] == [
        (Kind.STALE, "no longer fails: our tail")
    ]
    accepting.accept([mended], path, Baseline())
    assert Baseline.load([path]).layers[0].expect == []
    assert "# see the tracker" in path.read_text()


@pytest.mark.parametrize(
    "row",
    [
        "shape.small",
        "shape.tails",
        "shape.sweep",
        "shape.regimes",
        "shape.vectors",
    ],
)
def test_a_row_does_not_pass_on_problems_that_are_not_its_own(row):
    tiles = Capability(multiples=(128, 128, 128))
    record = run_case(f"gemm.{row}", device_with(capability_for=lambda *_: tiles))
    assert record.status == "unsupported"


def test_a_pass_of_such_a_row_that_is_gone_is_lost_coverage():
    tiles = device_with(capability_for=lambda *_: Capability(multiples=(128, 128, 128)))
    before, now = (run_cases(device, ROWS[:2]) for device in (device_with(), tiles))
    assert diff.compare(before, now).reasons() == ["lost coverage: 1", "weakened declarations: 3"]


SPANS = st.one_of(
    st.builds("M {} {}".format, st.sampled_from([">=", "<=", "="]), st.integers(0, 40)),
    st.builds("M % {} {} 1".format, st.sampled_from([2, 3, 8]), st.sampled_from(["=", "!="])),
    st.just("M % 16 in 1-3,9"),
)


@given(st.lists(SPANS, max_size=3).map(tuple), st.lists(SPANS, max_size=2).map(tuple))
def test_one_set_of_conditions_implies_another_just_when_trying_every_size_says_so(narrow, wide):
    problems = [Profile((m, 1, 1, 1), frozenset()) for m in range(150)]
    assert implies(narrow, wide) == all(p.meets(wide) for p in problems if p.meets(narrow))


def test_conditions_are_read_as_people_write_them():
    assert span_of(" m%16 == 3") == span_of("M % 16 = 3")
    assert span_of("K*M>=4") == span_of("M*K >= 4")
    with pytest.raises(ValueError, match="is not a condition"):
        span_of("M > 3")
