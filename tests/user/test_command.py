"""--kernel=FILE.py:NAME from the command line."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.running import ROOT, xconform
from tests.vulkan.drivers import lavapipe
from xconform.conformance.engine.settings import Settings
from xconform.conformance.harness.options import Options
from xconform.conformance.harness.worker.planning import open_targets
from xconform.devices.pytorch.user.programs import advice

DOUBLE = f"{ROOT / 'tests/doubles.py'}:NumpyDevice"


def cases_in(folder):
    return json.loads((folder / "r.json").read_text())["cases"]


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
@pytest.mark.usefixtures("few_trials")
@pytest.mark.slow
def test_triton_example_passes_and_fails_without_each_mask(tmp_path):
    source = (ROOT / "examples/triton_gemm.py").read_text()
    edits = {"sound": "", "load": " & (steps[None, :] < k)", "store": "(rows < m) & (columns < n)"}
    for name, mask in edits.items():
        edited = source.replace(mask, "columns < n" if name == "store" else "")
        (tmp_path / f"{name}.py").write_text(edited)
    words = [f"--kernel={name}.py:matmul" for name in edits]
    words += ["--dtype=f16,bf16", "--shape=63x65x33", "-k", "test_given", "--results=r.json"]
    xconform("run", "-n0", *words, cwd=tmp_path, env=os.environ | {"TRITON_INTERPRET": "1"})
    cases = cases_in(tmp_path)
    assert {case["status"] for case in cases if case["dtype"] == "bf16"} == {"unsupported"}
    sound, load, store = (case for case in cases if case["dtype"] == "f16")
    assert (sound["status"], load["status"]) == ("pass", "fail")
    assert "outside the output were overwritten" in store["message"]
    script = store["message"].rpartition("reproducer: ")[2]
    ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert "outside the output were overwritten" in ran.stderr


@pytest.mark.slow
def test_unusable_kernel_is_told_once(tmp_path):
    (tmp_path / "mine.py").write_text("def gemm(a, b): return [a @ b]")
    ran = xconform("run", "-n0", "--kernel=mine.py:gemm", "--results=r.json", cwd=tmp_path)
    assert ran.returncode == 1
    assert ran.stdout.count("returned a list") == 2  # when it is found, and at the end
    assert [case["status"] for case in cases_in(tmp_path)].count("fail") == 1


def targets(devices, *kernels, notes=None):
    return open_targets(Options(devices, kernels, (), (), (), None, Settings()), notes)


def test_kernel_goes_to_the_devices_that_can_call_it(tmp_path):
    (tmp_path / "mine.py").write_text("def gemm(a, b): return a @ b")
    kernel = f"{tmp_path}/mine.py:gemm"
    cpu, double = targets(("cpu", DOUBLE), kernel, "native")
    assert ([k.name for k in cpu.kernels], double.kernels) == (["native", "mine.py:gemm"], [])
    with pytest.raises(pytest.UsageError, match="has no torch tensors"):
        targets((DOUBLE,), kernel)
    with pytest.raises(pytest.UsageError, match=r"no 'matmul'; it defines gemm"):
        targets(("cpu",), f"{tmp_path}/mine.py:matmul")


def test_kernel_object_loads_on_any_device():
    (target,) = targets((DOUBLE,), f"{ROOT / 'tests/doubles.py'}:NumpyKernel")
    assert [(k.name, k.origin) for k in target.kernels] == [("doubles.py:NumpyKernel", "user")]


def test_two_kernels_of_one_name_are_refused(tmp_path):
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "mine.py").write_text("def gemm(a, b): return a @ b")
    with pytest.raises(pytest.UsageError, match="rename one file"):
        targets(("cpu",), f"{tmp_path}/old/mine.py:gemm", f"{tmp_path}/new/mine.py:gemm")


def test_tiles_that_do_not_fit_are_named():
    assert "tiles do not fit" in advice(type("OutOfResources", (Exception,), {})(), "cuda")


@pytest.mark.slow
def test_spirv_example_runs_on_vulkan(tmp_path):
    words = [f"--kernel={ROOT / 'examples/spirv/naive.py'}:Naive", "--shape=33x65x17", "-m", "gemm"]
    driver = os.environ | lavapipe("debian")
    ran = xconform("run", "-n0", "--device=vulkan", *words, cwd=tmp_path, env=driver)
    assert ran.returncode == 0, ran.stdout


@pytest.mark.usefixtures("few_trials")
@pytest.mark.slow
def test_a_crash_of_the_library_is_not_laid_on_the_kernel_that_it_is_compared_with(tmp_path):
    """In the trigger of a listed bug the library runs too, to see if the kernel inherits it."""
    (tmp_path / "mine.py").write_text(
        "from xconform.kernels import declare\n"
        "@declare(dtypes='w8a16', group=0)\n"
        "def int8(x, q, s): return (x.float() @ q.T.float() * s.float() + 1).to(x.dtype)\n"
    )
    done = xconform("run", "--kernel=mine.py:int8", "-k", "gemm.quantized.sizes", cwd=tmp_path)
    assert "NEW    wrong answer" in done.stdout
    assert "NEW    crash or hang" not in done.stdout
