"""A reader that goes away, as `head` does, changes neither the exit code nor any file."""

import os
import subprocess
import sys

import pytest

from tests.gate.samples import TAILS, case, saved
from tests.hurried import hurry
from tests.running import ROOT
from xconform.reports.model import files

DOUBLE = (f"--device={ROOT / 'tests' / 'doubles.py'}:NumpyDevice", "--dtype=f32")
WRONG = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from tests.doubles import NumpyDevice, NumpyKernel

class Wrong(NumpyKernel):
    def multiply(self, call, a, b):
        return a @ b + 1

class Board(NumpyDevice):
    def __init__(self, index=0):
        super().__init__(index, Wrong())
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "board.py").write_text(WRONG)
    saved("green.json")
    saved("red.json", case(TAILS, "fail"))


def unread(*words, stderr=subprocess.PIPE, unbuffered=""):
    """The exit code and stderr of a command whose stdout is a pipe with no reader."""
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [sys.executable, "-m", "xconform.conformance.cli", *words],
        stdout=writing,
        stderr=stderr,
        text=True,
        env={**hurry.loaded_in(os.environ), "PYTHONUNBUFFERED": unbuffered},
    )
    os.close(writing)
    return done.returncode, done.stderr


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("--help", 0),
        ("--version", 0),
        ("run --help", 0),
        ("check green.json", 0),
        ("check red.json", 1),
        ("diff green.json red.json --markdown", 1),
    ],
)
def test_a_command_keeps_its_exit_code_and_prints_no_error(command, status, unbuffered):
    assert unread(*command.split(), unbuffered=unbuffered) == (status, "")


@pytest.mark.parametrize("words", [("devices",), ("doctor", *DOUBLE)], ids=lambda words: words[0])
def test_so_does_one_that_opens_devices(words):
    status, errors = unread(*words)
    assert (status, "Traceback" in errors, "BrokenPipe" in errors) == (0, False, False), errors


@pytest.mark.parametrize("words", [("check", "absent.json"), ("run", "--dtype=f33"), ("chekc",)])
def test_bad_input_exits_4_though_nobody_reads_the_message(words):
    assert unread(*words, stderr=subprocess.STDOUT) == (4, None)


@pytest.mark.usefixtures("few_trials")
@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_red_run_goes_to_its_end_and_writes_its_files(tmp_path, workers):
    words = ("--device=board.py:Board", "--dtype=f32", "-k", "gemm.plain or gemm.transfer")
    assert unread("run", *words, workers, "--results=r.json", "--junitxml=j.xml") == (1, "")
    results = files.load(tmp_path / "r.json")
    assert (results.complete, [one.status for one in results.cases]) == (True, ["pass", "fail"])
    assert "<failure" in (tmp_path / "j.xml").read_text("utf-8")


def test_a_hunt_writes_its_results(tmp_path):
    assert unread("hunt", "--minutes=1e-9", *DOUBLE, "--results=r.json") == (1, "")
    assert files.load(tmp_path / "r.json").unreached
