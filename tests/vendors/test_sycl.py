"""The example plugin on Intel's SYCL runtime and oneMKL."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.plugins.outcomes import ANY_SPEED, Run, environment
from tests.running import xconform
from xconform.conformance.catalogue import catalogue
from xconform.conformance.known import known_bugs
from xconform.reports.model.effects import CRASH

FORGETFUL = """import xconform_sycl
xconform_sycl.Stream.wait_event = xconform_sycl.Stream.wait_stream = lambda self, other: None
Device = xconform_sycl.SyclDevice
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    assert not find_spec("torch"), "the example must do without torch"
    # These meet dpnp's listed crashes and its deadlock so often that they take a quarter hour.
    words = ("--dtype=f32", "-k", "not (gemm.sweep or gemm.search or mixed-scales or bound.random)")
    return Run(tmp_path_factory.mktemp("sycl"), "--device=sycl", *words, ANY_SPEED)


def test_f32_is_green_but_for_known_bugs(run):
    assert run.faults() == []
    assert run.done.returncode == 0, run.done.stdout
    assert run.passed("tolerance.")


def test_large_products_are_right_in_the_other_dtypes(tmp_path):
    cases = [f"gemm.shape.large/sycl/native/{dtype}" for dtype in ("f64", "f16", "i8")]
    run = Run(tmp_path, "--device=sycl", f"--case={','.join(cases)}")
    assert (run.faults(), run.done.returncode) == ([], 0)
    assert all(run.cases[case]["problems"] for case in cases)


def test_streams_pass_with_their_controls(run):
    waits = {name for name in catalogue() if name.startswith("stream.wait.")}
    assert run.passed("stream.") >= waits - {"stream.wait.generic"} | {"stream.event.elapsed"}


def test_a_missing_wait_is_caught(tmp_path):
    (tmp_path / "forgetful.py").write_text(FORGETFUL)
    cases = "--case=stream.wait.event/sycl,stream.wait.stream/sycl"
    run = Run(tmp_path, "--device=forgetful.py:Device", cases)
    assert [case["status"] for case in run.cases.values()] == ["fail", "fail"]


def test_a_device_that_is_absent_exits_4():
    done = xconform("run", "--device=sycl:99", env=environment())
    assert done.returncode == 4
    assert "intel-opencl-rt" in done.stdout


def test_the_examples_meet_the_listed_bugs_that_this_processor_has(tmp_path):
    """A crash needs unmapped memory too, so those are left out."""
    listed = [bug for bug in known_bugs() if bug.package == "dpnp" and bug.effect != CRASH]
    run = Run(tmp_path, "--device=sycl", *(f"--problem={bug.examples[0]}" for bug in listed))
    met = {finding["id"] for finding in run.findings}
    assert {bug.id: bug.id in met for bug in listed} == {bug.id: shows(bug) for bug in listed}


def shows(bug):
    witness = [sys.executable, "-m", "xconform.conformance.known", bug.id, "sycl"]
    return "the bug is there" in subprocess.run(witness, capture_output=True, text=True).stderr
