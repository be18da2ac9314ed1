"""The installed package on Windows. run.sh runs this under Wine."""

import json
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="run make test-windows")
DEVICES = Path(__file__).with_name("devices.py")
PLAIN = ("-m", "gemm", "-k", "test_plain")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a space and a letter that the ANSI code page lacks, as users' names have."""
    path = tmp_path_factory.mktemp("run") / "Łucja Nowak"
    path.mkdir()
    return path


@pytest.fixture(scope="module")
def xconform(folder):
    def xconform(*words, status=0):
        command = [Path(sysconfig.get_path("scripts"), "xconform.exe"), *map(str, words)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == status, done.stdout[-12000:] + done.stderr[-4000:]
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout

    return xconform


def cases(file):
    return {case["id"]: case for case in json.loads(file.read_bytes())["cases"]}


@pytest.fixture(scope="module")
def whole(xconform, folder):
    """The results of the default run on the CPU."""
    print(xconform("run", "--results=cpu.json")[-1500:])
    return folder / "cpu.json"


def test_the_cpu_suite_is_green(whole):
    passed = {name.partition(".")[0] for name, x in cases(whole).items() if x["status"] == "pass"}
    assert passed == {"gemm", "tolerance", "stream", "performance", "footprint"}
    assert "Nowak" not in whole.read_text("utf-8")


def test_pytest_runs_in_the_checkout():
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *PLAIN, "--dtype=f32"]
    done = subprocess.run(command, cwd=DEVICES.parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "GREEN" in done.stdout


def test_the_report_is_written(xconform, folder, whole):
    xconform("report", whole, "--out", "site")
    assert "Windows" in (folder / "site" / "index.html").read_text("utf-8")
    assert list(folder.glob("site/badges/*.svg"))


def test_a_crash_costs_one_case_and_a_baseline_accepts_it(xconform, folder):
    run = ("run", f"--device={DEVICES}:Crashing", *PLAIN, "--dtype=f32,f16,bf16")
    xconform(*run, "--results=crash.json", status=1)
    before, crashed, after = cases(folder / "crash.json").values()
    assert [case["status"] for case in (before, crashed, after)] == ["pass", "crash", "pass"]
    assert "access violation" in crashed["message"]
    assert "in launch at devices.py" in crashed["message"]
    xconform("baseline", "crash.json", "--out", "baseline.toml")
    xconform(*run, "--baseline=baseline.toml", "--results=again.json")
    xconform("diff", "crash.json", "again.json")
    xconform("check", "crash.json", status=1)


def test_a_hang_is_a_timeout(xconform, folder):
    run = ("run", f"--device={DEVICES}:Hanging", *PLAIN, "--dtype=f16,bf16", "--case-timeout=15")
    xconform(*run, "--results=hang.json", status=1)
    hung, after = cases(folder / "hang.json").values()
    assert (hung["status"], after["status"]) == ("timeout", "pass")
    assert "in launch at devices.py" in hung["message"]


def test_a_wrong_kernel_gets_a_reproducer_that_fails(xconform, folder):
    (folder / "mine.py").write_text("def gemm(a, b):\n    return a[:, :64] @ b[:64]\n")
    xconform("run", "--kernel=mine.py:gemm", *PLAIN, "--dtype=f32", status=1)
    (script,) = folder.glob("xconform-reproducers/*mine*.py")
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1
    assert "wrong" in done.stdout + done.stderr


def test_footprint_sizes_dlls(xconform):
    torch = Path(find_spec("torch").origin).parent
    assert "torch_cpu.dll" in xconform("footprint", torch)
    assert "OVER" in xconform("footprint", torch, "--limit=10MB", status=1)


def test_the_footprint_chapter_counts_library_bin(xconform, folder):
    xconform("run", "-m", "footprint", "--results=footprint.json")
    (case,) = cases(folder / "footprint.json").values()
    names = {library["name"] for library in case["series"]["libraries"]}
    assert {"torch_cpu.dll", "vcruntime140.dll"} <= names


def test_doctor_names_no_folder(xconform):
    assert "24/24" in xconform("doctor", "--kernel=native", "--dtype=f32")
    told = xconform("doctor", f"--device={DEVICES}:Crashing", "--dtype=f16", status=1)
    assert "RED: the process died" in told
    assert ":\\" not in told
