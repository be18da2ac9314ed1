"""Problems that a user names, with `--problem` or `--keep`, are checked or are said not to be."""

import json
import shlex

import pytest

from tests.doubles import NumpyDevice
from tests.gate.samples import DEVICES, run
from tests.running import xconform
from xconform.conformance.engine.settings import Kept
from xconform.conformance.engine.space.line import Line
from xconform.conformance.harness.worker.kept import unchecked
from xconform.conformance.harness.worker.planning import Target

PLAIN = "gemm.plain/double/numpy/f32"


def test_each_given_problem_is_checked_and_shown_beside_its_minimal_form(tmp_path, cli):
    given = ["F16, 257X64X33, A=Column-Major, BIAS=row", "f32 5x7x9", "f32 5 x 7 x 9", "f32 2x3x4"]
    done, results = run(tmp_path, "Wrong", "-n0", *(f"--problem={x}" for x in given))
    assert done.returncode == 1
    told = [(x["problem"], x["passed"]) for case in results.cases for x in case.series["given"]]
    own = "f16 257x64x33 a=column-major bias=row"
    assert sorted(told) == [(own, False), ("f32 2x3x4", True), ("f32 5x7x9", True)]
    (finding,) = results.findings
    assert (finding.problem, finding.reduced_from) == ("f16 1x1x1", own)
    for text in (done.stdout, cli("check", "results.json")[1]):
        assert f"reduced from {own}" in text
    assert f"--problem={own}" in shlex.split(finding.repeat)


def test_a_given_problem_that_no_kernel_takes_is_red(tmp_path):
    done, _ = run(tmp_path, "Picky", "-n0", "--problem=f32 2x3x4", "--problem=f16 2x3x4")
    assert done.returncode == 1
    assert "RED: f16 2x3x4 was not checked: no halves" in done.stdout


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("f16 8x8x8 bais=row", "unknown axis: 'bais'; did you mean 'bias'"),
        ("f16 8x8x8 a=colum-major", "did you mean 'column-major'"),
        ("f16 8x8x8 values=nromal", "did you mean 'normal'"),
        ("f16 8x8x8 bias=row bias=none", "bias is given twice"),
        ("gruoped bf16 8x8x8", "did you mean 'grouped'"),
        ("f61 8x8x8", "unknown dtype"),
        ("f16 8x8", "DTYPE MxNxK"),
        ("f16 8x8x-8", "DTYPE MxNxK"),
        ("f16 9999999x9999999x1", "past the limit"),
        ("", "DTYPE MxNxK"),
    ],
)
def test_a_garbled_problem_is_a_clear_error(line, says):
    with pytest.raises(ValueError, match=says):
        Line.parse(line)


def keep(folder, *lines):
    told = (json.dumps({"cases": [case], "problem": problem}) for case, problem in lines)
    (folder / "k.jsonl").write_text("\n".join(told))
    return "--keep=k.jsonl"


@pytest.mark.parametrize(
    ("problem", "says"),
    [
        (None, "--problem='f16 8x8x8 bais=row': unknown axis: 'bais'"),
        ("f32 1x2x3 bais=row", "k.jsonl has a bad problem on line 1: unknown axis: 'bais'"),
        ({"operation": "dense", "dtype": "f32", "size": [1, 2, 3.5]}, "line 1: a problem is"),
    ],
)
def test_a_garbled_problem_is_refused_before_a_device_opens(tmp_path, problem, says):
    option = keep(tmp_path, ("*", problem)) if problem else "--problem=f16 8x8x8 bais=row"
    done = xconform("run", f"--device={DEVICES}:CrashingOnOpen", option, cwd=tmp_path)
    assert (done.returncode, says in done.stdout) == (4, True), done.stdout


@pytest.mark.parametrize(
    ("pattern", "says"),
    [
        ("gemm.plian/double/numpy/f32", "no requirement 'gemm.plian'; the nearest is 'gemm.plain'"),
        ("gemm.plain/duoble/numpy/f32", "no device 'duoble'"),
        ("gemm.plain/double/nmupy/f32", "no kernel 'nmupy'"),
        ("gemm.plain/double/numpy/fp23", "no dtype 'fp23'"),
        ("gemm.plain", "is not REQUIREMENT/DEVICE/KERNEL/DTYPE"),
        ("gmem.*", "no requirement"),
    ],
)
def test_a_kept_finding_that_no_run_could_check_is_an_error(pattern, says):
    device = NumpyDevice()
    kept = Kept(Line.parse("f32 1x2x3"), (PLAIN, pattern), "line 7 of k.jsonl")
    with pytest.raises(pytest.UsageError, match=f"line 7 of k.jsonl names no case: .*{says}"):
        unchecked([kept], [PLAIN], [Target("double", "", device, device.kernels())])


def test_a_kept_finding_that_this_run_does_not_check_is_named_in_every_verdict(tmp_path, cli):
    option = keep(
        tmp_path,
        ("gemm.plain/cuda/native/f32", "f32 1x2x3"),
        ("gemm.shape.tails/double/*", "f32 1x2x3"),
        ("gemm.plain/*/f32", "grouped f32 1x2x3"),
        (PLAIN.upper(), "f32 1x2x3"),
    )
    done, _ = run(tmp_path, "Sound", "-n0", "-k", "test_plain", "--dtype=f32", option)
    later = cli("check", "results.json"), cli("diff", "results.json", "results.json")
    for status, text in ((done.returncode, done.stdout), *later):
        named = [f"Not checked: line {number} of k.jsonl" in text for number in (1, 2, 3, 4)]
        assert (status, named) == (0, [True, True, True, False]), text


def test_a_slip_in_a_kept_finding_ends_the_run(tmp_path):
    done, _ = run(
        tmp_path, "Sound", "-k", "test_plain", keep(tmp_path, ("gemm.plian/*", "f32 1x2x3"))
    )
    assert (done.returncode, "line 1 of k.jsonl names no case" in done.stdout) == (4, True)
