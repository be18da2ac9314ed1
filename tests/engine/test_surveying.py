"""What a results file says of a fault's surroundings was run, and is that fault's own."""

import runpy
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from msgspec import structs

from tests.doubles import NumpyKernel, device_with
from tests.engine.surveyed import surveyed
from tests.faults.gemm import drops_last_term
from tests.running import make_case
from xconform.conformance.engine import examining
from xconform.conformance.engine.explain import reproducer, script, surveying
from xconform.conformance.engine.space.line import Line
from xconform.conformance.known import KnownBug, torch_linear_vector_bias
from xconform.reports.model.effects import WRONG
from xconform.reports.model.findings import gathered

pytestmark = pytest.mark.usefixtures("few_trials")


def has_tail(problem):
    return problem.k % 16 == 1 and problem.k > 64 and problem.a.strides[-2] == 1 < problem.m


@pytest.fixture
def listed(monkeypatch):
    """Makes a device with a known bug, and gives it with the problems that it has launched."""

    def make(**fields):
        launched = []

        def launch(self, call, stream=None):
            launched.append(call.problem)
            NumpyKernel.launch(self, call, stream)

        device = device_with(multiply=drops_last_term(has_tail)["multiply"], launch=launch)
        device.facts = replace(device.facts, versions={"planted": "1"})
        usual = {"title": "a K tail", "package": "planted", "backends": None, "effect": WRONG}
        usual |= {"when": "a tail", "trigger": has_tail, "kernel": bool, "witness": lambda _: True}
        bug = KnownBug(**usual | fields)
        monkeypatch.setattr(examining, "known_bugs", lambda: [bug])
        return device, launched

    return make


MET = "f32 40x24x321 a=column-major b=pad4 bias=row"


def test_a_known_bug_is_minimised_and_each_safe_size_was_run_with_all_else_the_same(listed):
    device, launched = listed()
    (finding,) = surveyed(device, MET).findings
    (survey,) = finding.surveys
    assert finding.problem.startswith("f32 2x1x65 a=column-major")
    assert (finding.package, survey.problem, survey.size) == (
        "planted",
        finding.problem,
        (2, 1, 65),
    )
    assert {(2, 1, 4096), (2, 1, 64), (1, 1, 65)} <= set(survey.passing)
    assert {(4096, 1, 65), (2, 4096, 65)} <= set(survey.failing)
    for size in (*survey.passing, *survey.failing):
        problem = Line.parse(survey.problem.replace("2x1x65", "x".join(map(str, size)))).product
        assert problem in launched
        assert has_tail(problem) == (size in survey.failing)


@pytest.mark.parametrize(("example", "shown"), [("8x8x81", "8x8x81"), ("8x8x80", "2x1x65")])
def test_a_bugs_example_is_its_problem_only_if_it_fails_here(listed, example, shown):
    device, _ = listed(examples=[f"{x} {example} a=column-major" for x in ("f16", "f32")])
    (finding,) = surveyed(device, MET).findings
    assert finding.problem.startswith(f"f32 {shown} a=column-major")
    assert finding.listed_dtypes == ["f32", "f16"]


def test_the_report_of_a_known_bug_that_was_surveyed_stands_for_all(listed):
    results = surveyed(listed()[0], MET)
    (plain,) = results.findings
    raw = structs.replace(plain, problem=MET, surveys=[])
    for reported in ([raw, plain], [plain, raw]):
        assert gathered(reported, results.cases) == [plain]


def test_no_size_is_called_safe_from_a_fault_that_shows_only_sometimes():
    calls = count()
    device = device_with(multiply=drops_last_term(lambda _: next(calls) == 0)["multiply"])
    (finding,) = surveyed(device, "f32 8x8x8").findings
    assert (finding.when, finding.surveys) == (["only sometimes"], [])


def test_an_error_beyond_a_kernels_limits_is_not_a_safe_size():
    def launch(self, call, stream=None):
        if call.problem.k > 1000:
            raise ValueError("too deep")
        NumpyKernel.launch(self, call, stream)

    device = device_with(launch=launch, refuses=lambda self, x: "no" if x.k > 100 else None)
    examiner = make_case("gemm.plain", device).ledger.examiner
    refused = [surveying._is_refused(examiner, Line.parse(f"f32 4x4x{k}")) for k in (128, 4096)]
    assert refused == [False, True]


def test_a_witness_tries_the_device_that_it_was_seen_on():
    assert 'main(witness, "xpu:1"' in torch_linear_vector_bias.BUG.script_for("xpu:1")


def test_a_script_in_one_file_needs_no_data_beside_it(tmp_path):
    (loading,) = (x for x in script._TEMPLATE.read_text().splitlines() if "np.load(" in x)
    made = script.Script(f"import numpy as np\n{loading}\n", {"a": np.arange(300.0)})
    text = reproducer.in_one_file(reproducer._save(tmp_path / "run", "a", made))
    (tmp_path / "copied.py").write_text(text, "utf-8")
    assert runpy.run_path(tmp_path / "copied.py")["stored"]["a"].tolist() == list(range(300))
