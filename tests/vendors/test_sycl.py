"""The example plugin on Intel's SYCL runtime and oneMKL."""

import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.plugins.outcomes import Run, environment
from tests.running import ROOT, xconform
from xconform.conformance.catalogue import catalogue
from xconform.conformance.known.sycl import BUGS

# dpnp-matmul-broadcast reads past the operand, which ends the process if that memory is not mapped.
READS_PAST_BROADCAST = re.compile(r": crash: .*[AB] strides \((\d+, )*(0, \d+|\d+, 0)\)")
FORGETFUL = """import xconform_sycl
xconform_sycl.Stream.wait_event = xconform_sycl.Stream.wait_stream = lambda self, other: None
Device = xconform_sycl.SyclDevice
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    assert not find_spec("torch"), "the example must do without torch"
    return Run(
        tmp_path_factory.mktemp("sycl"),
        "--device=sycl",
        "--dtype=f32,f16,i8",
        "-m",
        "gemm or tolerance or stream",
    )


def test_products_are_right_but_for_known_bugs(run):
    assert [fault for fault in run.faults() if not READS_PAST_BROADCAST.search(fault)] == []
    for dtype in ("f32", "f16", "i8"):
        assert run.cases[f"gemm.shape.large/sycl/native/{dtype}"]["status"] == "pass"
    assert run.passed("tolerance.")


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


@pytest.mark.parametrize("name", [bug.id for bug in BUGS])
def test_the_pinned_dpnp_has_the_listed_bugs(name):
    script = ROOT / "docs" / "reproducers" / f"{name}.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "AssertionError" in done.stderr
