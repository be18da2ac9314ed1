"""What releases 14a675e and 9e22d2b stored opens whole. Their files here are never made again."""

import json
import runpy
from pathlib import Path

import jsonschema
import pytest

from tests.gate.samples import case, saved, searched
from xconform.conformance.engine.space.line import Line
from xconform.kernels import DType, Pace
from xconform.kernels.operation import OPERATIONS
from xconform.kernels.recipes import plain_of, problem_of
from xconform.reports import schema
from xconform.reports.gate.baseline import Baseline
from xconform.reports.model import files, kept
from xconform.reports.model.migration import migrated_problem

FIRST, SECOND = (Path(__file__).parent / f"format-{number}" for number in (1, 2))
LINES = ["f32 3x1x1 a=column-major", "f16 56x1x4", "bf16 1x1x1 values=mixed-scales"]


@pytest.mark.parametrize("folder", [FIRST, SECOND], ids=["1", "2"])
def test_results_and_their_baseline_still_agree(cli, folder):
    old, baseline = folder / "results.json", folder / "baseline.toml"
    stored, loaded = json.loads(old.read_text()), files.load(old)
    jsonschema.validate(stored, json.loads(schema.text()))
    assert [(x.id, x.status, x.message) for x in loaded.cases] == [
        (x["id"], x["status"], x["message"]) for x in stored["cases"]
    ]
    assert [x.title for x in loaded.findings] == [x["title"] for x in stored.get("findings", [])]
    passes = {case.id for case in loaded.cases if case.status == "pass"}
    assert Baseline.load([baseline]).records[0].passes() == passes
    assert cli("check", old)[0] == 1
    assert cli("check", old, "--baseline", baseline)[0] == 0
    assert cli("diff", old, old)[0] == 0
    assert cli("report", old, "--out=site")[0] == 0
    assert cli("baseline", old, "--out=b.toml")[0] == 0
    assert cli("check", old, "--baseline=b.toml")[0] == 0


def test_the_problems_of_findings_and_of_kept_findings_become_lines():
    assert [one.recipe for one in files.load(SECOND / "results.json").findings] == LINES
    assert [one.problem for one in kept.load(SECOND / "kept.jsonl").values()] == LINES
    pins = Baseline.load([SECOND / "baseline.toml"]).pins()
    assert {line for some in pins.values() for line, _ in some} == set(LINES)


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_each_choice_that_was_stored_becomes_a_line_of_the_same_product(operation):
    dtype, compared = (operation.dtypes or [DType.F16])[0], 0
    for axis, choices in operation.axes.items():
        for choice in dict.fromkeys(choices):
            plain = plain_of(operation.operation, dtype, {"size": (64, 128, 256), axis: choice})
            stored = json.loads(json.dumps(plain))
            assert Line.parse(migrated_problem(stored, "")).product == problem_of(stored)[0]
            compared += 1
    assert compared > 20


@pytest.mark.parametrize(("numbers", "status"), [([1, 4], 0), ([4], 0), ([1, 2], 1), ([-1], 1)])
def test_an_entry_of_format_1_means_its_own_problems(cli, numbers, status):
    id = "gemm.shape.tails/xpu/native/f16"
    Path("b.toml").write_text(
        f'format = 1\n[[expect]]\nid = "{id}"\nreason = "ours"\nchip = "Arc B580"\ndraw = "abc"\n'
        'problems = [1, 4]\n[[record]]\ndevice = "xpu"\nchip = "Arc B580"\n'
    )
    draw = "abc" if min(numbers) >= 0 else ""
    saved("r.json", case(id, "fail", draw=draw, failed=numbers, problems=40))
    assert cli("check", "r.json", "--baseline=b.toml")[0] == status


def test_a_vague_entry_means_its_own_problem_until_the_baseline_is_brought_up_to_date(cli):
    text, path = (SECOND / "baseline.toml").read_text(), Path("b.toml")
    path.write_text(text.replace("wrong answer: f16, at some sizes", "ticket 41"))
    board = runpy.run_path(SECOND / "board.py")["Board"]()
    board.kernel.pace = lambda dtype: Pace(gflops=0.05, launch=0.04)  # so that explaining is brief

    def check(dtype):
        results = searched(board, ["gemm.layout.transposed"], 0, Baseline.load([path]), 12, dtype)
        results.selection, results.unselected = {"dtype": [dtype]}, ["tolerance.*"]
        files.save(results, Path("r.json"))
        status, told = cli("check", "r.json", "--baseline=b.toml")
        return status, " ".join(told.split())

    status, told = check("f32")
    assert (status, "GREEN, but the baseline is of an earlier release" in told) == (0, True), told
    status, told = check("f16")
    assert (status, "the baseline has no rule for it" in told) == (1, True), told
    assert cli("baseline", "r.json", "--out=b.toml")[0] == 0
    (layer,) = Baseline.load([path]).layers
    assert (layer.format, "ticket 41" in [entry.reason for entry in layer.expect]) == (3, True)
    status, told = check("f16")
    assert (status, "GREEN, but" in told) == (0, False), told
