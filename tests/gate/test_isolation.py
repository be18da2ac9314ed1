"""A crash, a hang or a lost device costs one case."""

import os
import signal
import subprocess
import sys
import time
from itertools import groupby
from xml.etree import ElementTree

import numpy
import psutil
import pytest

from tests import doubles
from tests.gate.samples import DEVICES, case, run, statuses
from tests.hurried import hurry
from tests.plugins.outcomes import Run, environment
from xconform.conformance.engine.judge import checking
from xconform.conformance.engine.run.blackbox import Remains
from xconform.conformance.harness.controller.supervising import Patience
from xconform.kernels.operations import dense
from xconform.reports.model import files
from xconform.reports.model.effects import CRASH, WRONG

PLAIN = ("-k", "test_plain")


@pytest.mark.usefixtures("few_trials")
@pytest.mark.slow
def test_each_way_of_dying_gets_its_status_and_can_be_accepted(tmp_path, cli):
    done, results = run(tmp_path, "Mixed", *PLAIN, "--junitxml=junit.xml")
    assert done.returncode == 1
    assert results.complete
    assert statuses(results) == {
        **dict.fromkeys(("f32", "tf32", "e5m2"), "pass"),
        **dict.fromkeys(("f64", "f16"), "crash"),
        **dict.fromkeys(("bf16", "e4m3"), "fail"),
        "i8": "flaky",
    }
    cases = {case.dtype: case for case in results.cases}
    for dtype in ("f64", "f16", "bf16"):
        assert f"] {dtype} 1x1x1" in cases[dtype].message.splitlines()[0]
        assert cases[dtype].repeat.endswith(f"--case={cases[dtype].id}")
    assert "ring buffer overrun" in cases["f16"].message
    assert [c.dtype for c in results.cases if c.device_lost] == ["bf16"]
    assert not list(tmp_path.glob("*.partial"))
    junit = ElementTree.parse(tmp_path / "junit.xml")
    assert [len(junit.findall(f".//{tag}")) for tag in ("testcase", "failure")] == [8, 5]

    cli("baseline", "results.json", "--out=b.toml")
    done, again = run(tmp_path, "Mixed", *PLAIN, "--baseline=b.toml", "-x")
    assert done.returncode == 0, done.stdout
    assert statuses(again) == statuses(results)


@pytest.mark.usefixtures("few_trials")
def test_hang_inside_c_is_a_timeout(tmp_path):
    # Only unsupported cases follow, which no load can push past the limit.
    done, results = run(tmp_path, "Hanging", *PLAIN, "--dtype=f16,bf16", "--case-timeout=3")
    assert done.returncode == 1
    hung, after = results.cases
    assert hung.status == "timeout"
    assert "reproducer" in hung.message
    assert after.status == "unsupported"


@pytest.mark.slow
def test_every_other_case_runs_after_twenty_crashes(tmp_path):
    rows = "shape or layout or batch or epilogue or output or call or state"
    done, results = run(tmp_path, "MostlyCrashing", "-m", "gemm", "-k", rows, "--dtype=f32,f16")
    assert done.returncode == 1
    assert results.complete
    assert sum(case.status == "crash" for case in results.cases) >= 20
    for found in results.cases:
        assert found.status in ("pass" if found.dtype == "f32" else "crash", "unsupported"), (
            found.id
        )


@pytest.mark.usefixtures("few_trials")
@pytest.mark.slow
def test_device_that_always_dies_ends_the_run_early(tmp_path):
    """`test_patience` has the usual number of deaths. Each takes a process here, so it is less."""
    deaths = 4
    (tmp_path / "impatient.py").write_text(
        f"from {Patience.__module__} import Patience\nPatience.UNPROVEN = {deaths}\n"
    )
    done, results = run(tmp_path, "AlwaysCrashing", "-m", "gemm", "--dtype=f32", "-p", "impatient")
    found = [case.status for case in results.cases]
    assert done.returncode == 1
    assert not results.complete
    assert found.count("crash") == deaths
    assert found.count("not-run") > 20
    assert "given up" in done.stdout


@pytest.mark.parametrize(
    ("history", "gives_up"),
    [
        ([("crash", {})] * 9, False),
        ([("timeout", {"seconds": 120})] * 4, True),
        ([("fail", {"device_lost": True, "problems": 1})] * 10, True),
        ([("crash", {"known": "listed"})] * 99, False),
        ([("pass", {"problems": 1})] + [("crash", {})] * 49, False),
        ([("pass", {"problems": 1})] + [("crash", {})] * 50, True),
    ],
)
def test_patience(history, gives_up):
    patience = Patience()
    for status, fields in history:
        patience.see(case("gemm.plain/xpu/native/f32", status, **fields))
    assert bool(patience.objection(case("gemm.errors/xpu/native/f16"))) == gives_up
    assert not patience.objection(case("gemm.errors/xpu/triton/f16"))


def test_crash_while_opening_is_red_and_explained(tmp_path):
    done, results = run(tmp_path, "CrashingOnOpen")
    assert done.returncode == 1
    assert not results.complete
    assert "died while it opened" in done.stdout
    assert "ring buffer overrun" in done.stdout


def test_device_that_is_gone_after_a_crash_keeps_the_results(tmp_path):
    env = {**os.environ, "PLANTED_MARK": str(tmp_path / "mark")}
    done, results = run(tmp_path, "GoneAfterCrash", *PLAIN, "--dtype=f32,f16,bf16", env=env)
    assert done.returncode == 1
    assert statuses(results) == {"f32": "pass", "f16": "crash", "bf16": "not-run"}
    assert "fell off the bus" in done.stdout


@pytest.mark.usefixtures("few_trials")
def test_known_crash_does_not_hide_a_wrong_answer_before_it(tmp_path):
    (tmp_path / "b.toml").write_text('[[expect]]\nid = "*"\nstatus = "crash"\nreason = "listed"')
    words = ("-k", "test_transposed", "--dtype=f32,f16", "--baseline", "b.toml")
    done, results = run(tmp_path, "WrongThenCrashing", *words)
    assert done.returncode == 1
    assert (results.cases[1].status, results.cases[1].known) == ("crash", None)
    assert next(one.effect for one in results.findings if not one.known) == WRONG


@pytest.mark.usefixtures("few_trials")
def test_without_a_worker_a_lost_device_is_not_blamed_on_later_cases(tmp_path):
    done, results = run(tmp_path, "Mixed", *PLAIN, "--dtype=f32,bf16,e5m2", "-n0")
    assert done.returncode == 1
    assert statuses(results) == {"f32": "pass", "bf16": "fail", "e5m2": "not-run"}


@pytest.mark.skipif(sys.platform == "win32", reason="signals a process group")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_finished_cases_outlive_the_run(tmp_path, cli, name):
    path, mark = tmp_path / "results.json", tmp_path / "mark"
    words = ["run", f"--device={DEVICES}:Waiting", *PLAIN, f"--results={path}"]
    with psutil.Popen(
        [sys.executable, "-m", "xconform.conformance.cli", *words],
        env=hurry.loaded_in({**os.environ, "PLANTED_MARK": str(mark), "TMPDIR": str(tmp_path)}),
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not mark.exists():
            assert process.poll() is None
            time.sleep(0.05)
        os.killpg(process.pid, getattr(signal, name))
    assert process.returncode == (2 if name == "SIGINT" else -signal.SIGKILL)
    assert files.journal_of(path).exists() == (name == "SIGKILL")
    results = files.load(path)
    assert not results.complete
    assert [case.status for case in results.cases] == ["pass"] * 3 + ["not-run"] * 5
    status, text = cli("check", path)
    assert status == 1
    assert "cut short" in text


@pytest.mark.skipif(sys.platform == "win32", reason="signals a process")
def test_a_second_interrupt_ends_the_run_at_once_and_loses_nothing(tmp_path):
    path, mark = tmp_path / "results.json", tmp_path / "mark"
    words = ["run", f"--device={DEVICES}:Stubborn", *PLAIN, "-n0", f"--results={path}"]
    with psutil.Popen(
        [sys.executable, "-m", "xconform.conformance.cli", *words],
        env=hurry.loaded_in({**os.environ, "PLANTED_MARK": str(mark), "TMPDIR": str(tmp_path)}),
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        for sign in (mark, tmp_path / "mark-again"):
            while not sign.exists():
                assert process.poll() is None
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert [case.status for case in files.load(path).cases] == ["pass"] * 3 + ["not-run"] * 5


def test_death_on_a_host_that_is_gone_is_still_told():
    assert "the process ended" in Remains({}).account()[0]


@pytest.mark.usefixtures("few_trials")
def test_upstream_crash_is_known_only_with_its_witness(tmp_path):
    _, results = run(tmp_path, "KnownToCrash", *PLAIN, "--dtype=f32,f16,bf16")
    assert [(case.status, case.known, case.link) for case in results.cases] == [
        ("pass", None, None),
        ("crash", "an upstream segfault", "https://example.org/1"),
        ("crash", None, None),
    ]


@pytest.mark.slow
def test_crash_is_one_finding_that_costs_only_its_problems_and_can_be_repeated(tmp_path, cli):
    rows = ("-k", "shape.small or shape.tails or sequence", "--dtype=f32")
    done, results = run(tmp_path, "CrashingAtOneWidth", *rows)
    (finding,) = results.findings
    assert (finding.effect, finding.when) == (CRASH, ["N % 8 = 5"])
    assert finding.problem.split()[:2] == ["f32", "1x5x1"]
    assert done.stdout.count("replacing crashed worker") == 1
    assert results.cases[0].problems > 3
    script = subprocess.run([sys.executable, finding.reproducer], cwd=tmp_path, capture_output=True)
    assert b"ring buffer overrun" in script.stderr

    cli("baseline", "results.json", "--out=b.toml")
    rows += ("--baseline=b.toml", "--seed=1")
    assert run(tmp_path, "CrashingAtOneWidth", *rows)[0].returncode == 0
    done, results = run(tmp_path, "CrashingAndWrong", *rows)
    assert [x.effect for x in results.findings if not x.known] == [WRONG], done.stdout


ONCE = """
import os
from pathlib import Path
from tests.gate.devices import Sound, segfault

class Once(Sound):
    def before(self, problem):
        with open("launches", "a") as file:
            file.write(f"{os.getpid()} {problem.size}\\n")
        if Path("armed").exists() and Path("launches").read_text().count("\\n") > 16:
            Path("armed").unlink()
            segfault()
"""


@pytest.mark.slow
def test_a_kernel_that_crashes_once_costs_one_case(tmp_path):
    (tmp_path / "once.py").write_text(ONCE)
    words = ("--device=once.py:Once", "--dtype=f32", "-m", "gemm", "-n1")
    launches = []
    for armed in (False, True):
        (tmp_path / "launches").write_text("")
        if armed:
            (tmp_path / "armed").touch()
        done = Run(tmp_path, *words, env=environment())
        # The sandbox gives a problem several turns in a row, which count as one.
        launches.append(list(groupby((tmp_path / "launches").read_text().splitlines())))
    assert [fault.split(": ")[1] for fault in done.faults()] == ["crash"]
    assert len(launches[1]) <= 1.3 * len(launches[0])


def timed_out(*frames):
    stack = "".join(f'  File "{file.__file__}", line 1 in f\n' for file in frames)
    return Remains({"fault": f"Timeout (0:00:30)!\nThread 0x1 (most recent call first):\n{stack}"})


def test_the_suites_own_work_is_no_hang_of_the_kernel():
    assert "still checking problems after 30 s" in timed_out(numpy, dense, checking).overdue
    assert timed_out(checking).overdue
    assert not timed_out(numpy, doubles, checking).overdue
    assert not timed_out().overdue


def test_a_case_that_is_only_slow_is_no_hang(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\nfrom tests.gate.devices import Sound\n"
        "class Slow(Sound):\n    def before(self, problem): time.sleep(0.05)\n"
    )
    words = ("--device=slow.py:Slow", "--case=gemm.sweep/double/numpy/f32", "--case-timeout=2")
    done = Run(tmp_path, *words, env=environment())
    assert ([case["status"] for case in done.cases.values()], done.findings) == (["not-run"], [])
    assert done.done.returncode == 1
