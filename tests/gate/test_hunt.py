"""A hunt ends on time, loses nothing, and keeps what it finds for later runs."""

import json
import signal
import subprocess
import sys
import time
from itertools import count
from xml.etree import ElementTree

import pytest

from tests.gate.samples import TAILS, TIMED, saved
from tests.running import ROOT, xconform
from xconform.reports.model import files, kept

PLUGIN = f"""
import os, sys
sys.path.insert(0, {str(ROOT)!r})
from tests.doubles import NumpyDevice, NumpyKernel

class Rarely(NumpyKernel):
    def multiply(self, call, a, b):
        if call.problem.size == (17, 3, 5) and os.environ.get("DIES"):
            os.abort()
        return a @ b + ((call.problem.m, call.problem.k) == (6, 8))

class Board(NumpyDevice):
    def __init__(self, index=0):
        super().__init__(index, Rarely())
"""
SMALL = ("--device=board.py:Board", "--dtype=f32", "-k", "shape.small or gemm.plain")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "board.py").write_text(PLUGIN)
    return tmp_path


@pytest.mark.slow
def test_a_finding_of_a_hunt_survives_ctrl_c_and_fails_a_run_whose_seed_would_miss_it(folder):
    words = (
        "--minutes=2",
        "--seed=0",
        "--keep=kept.jsonl",
        "--results=r.json",
        "--junitxml=j.xml",
    )
    command = [sys.executable, "-m", "xconform.conformance.cli", "hunt", *words, *SMALL]
    hunt = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    while not ((file := folder / "kept.jsonl").exists() and file.read_text()):
        assert hunt.poll() is None
        time.sleep(0.05)
    hunt.send_signal(signal.SIGINT)
    told, results = hunt.communicate()[0], files.load(folder / "r.json")
    assert (hunt.returncode, results.complete) == (2, False)
    assert [one.title for one in results.findings] == ["f32, M = 6, K = 8"]
    assert results.seeds == list(range(len(results.seeds)))
    assert "problems so far; 1 new finding" in told
    assert len(ElementTree.parse(folder / "j.xml").findall("*/failure")) == 1
    assert len(kept.load(file)) == 1

    file.write_text("\ufeff# ours\r\n\r\n" + file.read_text().replace("\n", "\r\n"), "utf-8")
    missing = next(s for s in count(100) if not xconform(*run(s), cwd=folder).returncode)
    again = xconform(*run(missing), "--keep=kept.jsonl", cwd=folder)
    assert again.returncode == 1
    assert "M = 6, K = 8" in again.stdout
    assert "--keep=kept.jsonl --case=" in again.stdout


def run(seed):
    return "run", *SMALL, f"--seed={seed}"


def test_a_hunt_goes_on_after_a_crash_and_its_results_can_be_gated(folder, monkeypatch):
    monkeypatch.setenv("DIES", "1")
    words = (*SMALL[:2], "--shape=17x3x5", "-k", "shape.given or gemm.transfer", "--results=r.json")
    for minutes in (0.1, 0.5, 3):  # a busy machine may not have begun by then
        done = xconform("hunt", f"--minutes={minutes}", *words, cwd=folder)
        if not json.loads((folder / "r.json").read_text())["unreached"]:
            break
    results = files.load(folder / "r.json")
    assert (done.returncode, results.complete) == (1, True), done.stdout
    assert [case.status for case in results.cases] == ["pass", "crash"]
    assert xconform("baseline", "r.json", "--out=b.toml", cwd=folder).returncode == 0
    assert xconform("check", "r.json", "--baseline=b.toml", cwd=folder).returncode == 0


def test_a_hunt_whose_time_is_up_before_its_first_case_is_red_and_says_so(folder):
    hunt = xconform("hunt", "--minutes=1e-9", "--results=r.json", *SMALL, cwd=folder)
    for done in (hunt, xconform("check", "r.json", cwd=folder)):
        assert done.returncode == 1, done.stdout
        assert "RED: no case ran: the hunt's time was up before the first" in done.stdout
        assert "nothing is selected" not in done.stdout


def test_a_hunt_that_selects_nothing_does_not_blame_the_time(folder):
    done = xconform("hunt", "--minutes=1e-9", *SMALL[:2], "-k", "no-such-row", cwd=folder)
    assert (done.returncode, "nothing is selected" in done.stdout) == (5, True), done.stdout


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["--minutes=0"], "--minutes must be over 0"),
        (["--minutes=nan"], "--minutes must be over 0"),
        (["--minutes=1", "--dtype=f33"], "unknown dtype"),
        (["--minutes=1", "--keep=board.py"], "no kept finding on line 2"),
    ],
)
def test_bad_input_is_one_error(folder, words, says):
    done = xconform("hunt", *words, cwd=folder)
    assert (done.returncode, says in done.stdout, "Traceback" in done.stdout) == (4, True, False)


def test_a_hunt_that_did_not_reach_every_case_says_so_in_its_verdict(cli):
    status, text = cli("check", saved("r.json", seeds=[4], unreached=[TAILS, TIMED]))
    assert status == 0
    assert "GREEN, but the hunt reached only 1 of its 3 cases; give it more --minutes" in text
