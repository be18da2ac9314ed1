"""Real runs: workers, shards, baselines and pytest's own options."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.gate.samples import DEVICES, run, saved, statuses
from tests.hurried import hurry
from tests.running import ROOT, xconform
from xconform.reports.model import files, shards

SOME = ("-k", "test_plain or test_transfer or test_errors")
PLAIN = ("-k", "test_plain")
pytestmark = pytest.mark.usefixtures("few_trials")


def verdicts(results):
    cases = {c.id: (c.status, c.draw, c.failed) for c in results.cases}
    return cases, [(one.problem, sorted(one.cases)) for one in results.findings]


def junit_names(path):
    found = ElementTree.parse(path).iter("testcase")
    return sorted((test.get("classname"), test.get("name")) for test in found)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    with pytest.MonkeyPatch.context() as patch:  # as the runs that it is compared with
        patch.setenv(hurry.VARIABLE, "1")
        done, results = run(folder, "Wrong", *SOME, "--junitxml=junit.xml")
    assert done.returncode == 1
    assert {case.status for case in results.cases} == {"pass", "fail"}
    return folder, results


def test_four_shards_are_one_run(plain, tmp_path):
    parts = [run(tmp_path, "Wrong", *SOME, f"--shard={n}/4", "-n0")[1] for n in (1, 2, 3, 4)]
    (merged,) = shards.merge(parts)
    assert merged.complete
    assert verdicts(merged) == verdicts(plain[1])
    assert merged.devices == plain[1].devices


def test_two_workers_from_a_checkout_are_one_run(plain, tmp_path):
    words = [f"--device={DEVICES}:Wrong", *SOME, "-n2", f"--results={tmp_path / 'r.json'}"]
    words += [f"--junitxml={tmp_path / 'junit.xml'}", "-p", "no:cacheprovider", "--seed=0"]
    command, env = [sys.executable, "-m", "pytest", *words], hurry.loaded_in(os.environ)
    subprocess.run(command, cwd=ROOT, env=env, capture_output=True)
    assert verdicts(files.load(tmp_path / "r.json")) == verdicts(plain[1])
    assert junit_names(tmp_path / "junit.xml") == junit_names(plain[0] / "junit.xml")


SERVER = """
import execnet.gateway_base, execnet.script.socketserver as server
server.execmodel = execnet.gateway_base.get_execmodel("main_thread_only")
listening = server.bind_and_listen(("127.0.0.1", 0), server.execmodel)
print(listening.getsockname()[1], flush=True)
server.startserver(listening)
"""


@pytest.fixture
def gateway(tmp_path, few_trials):
    command, log = [sys.executable, "-c", SERVER], subprocess.DEVNULL
    env = {**hurry.loaded_in(os.environ), "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=log
    ) as server:
        yield f"--tx=socket=127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.mark.slow
def test_socket_gateway_is_one_run(plain, tmp_path, gateway):
    done, results = run(tmp_path, "Wrong", *SOME, gateway)
    assert verdicts(results) == verdicts(plain[1]), done.stdout


def test_gateway_that_dies_with_its_worker_ends_the_run_red(tmp_path, gateway):
    done, results = run(tmp_path, "Crashing", *PLAIN, "--dtype=f32,f16,bf16", gateway)
    assert done.returncode == 1
    assert statuses(results) == {"f32": "pass", "f16": "crash", "bf16": "not-run"}


@pytest.mark.parametrize(("second", "status"), [("1", 0), ("9", 4)])
def test_each_gateway_gets_its_own_card_and_all_must_be_alike(tmp_path, second, status):
    gateways = [f"--tx=popen//env:PLANTED_VISIBLE_DEVICES={card}" for card in ("0", second)]
    env = {**os.environ, "PLANTED_MARK": str(tmp_path / "card")}
    done, _ = run(tmp_path, "Visible", *PLAIN, *gateways, env=env)
    assert done.returncode == status, done.stdout
    assert {path.name for path in tmp_path.glob("card*")} == {"card0", f"card{second}"}


def test_baseline_gates_a_run(plain, tmp_path, cli):
    assert cli("baseline", plain[0] / "results.json", "--out", "b.toml")[0] == 0
    env = {**os.environ, "GITHUB_STEP_SUMMARY": str(tmp_path / "step.md")}
    done, results = run(tmp_path, "Wrong", *PLAIN, "--baseline", "b.toml", "-x", env=env)
    assert done.returncode == 0, done.stdout
    assert [(c.dtype, c.status) for c in results.cases if c.known] == [("f16", "fail")]
    assert "Not judged" in done.stdout
    assert "xconform: green" in (tmp_path / "step.md").read_text()
    assert cli("check", "results.json")[0] == 1  # the file does not carry its baseline along

    done, results = run(tmp_path, "Crashing", *PLAIN, "--dtype=f32,f16", "--baseline=b.toml")
    assert done.returncode == 1
    assert "NEW    crash or hang" in done.stdout


def test_lost_pass_is_red_in_junit_too(tmp_path, cli):
    run(tmp_path, "Sound", *PLAIN, "-n0")
    cli("baseline", "results.json", "--out", "b.toml")
    words = (*PLAIN, "--kernel=numpy", "--baseline=b.toml", "--junitxml=junit.xml", "-v")
    done, _ = run(tmp_path, "Picky", *words)
    assert done.returncode == 1
    assert "passed, and is now unsupported: no halves" in done.stdout
    assert len(ElementTree.parse(tmp_path / "junit.xml").findall(".//failure")) == 1
    assert "failed" not in done.stdout.splitlines()[-1]
    assert "1 red verdict" in done.stdout.splitlines()[-1]


def test_one_failing_case_alone_counts_as_one(tmp_path):
    done, _ = run(tmp_path, "Wrong", *PLAIN, "--dtype=f16", "-n0")
    assert done.returncode == 1
    assert " 1 failed" in done.stdout.splitlines()[-1]


def test_named_kernel_that_takes_nothing_is_red(tmp_path):
    done, _ = run(tmp_path, "Picky", *PLAIN, "--kernel=numpy,idle", "-n0")
    assert done.returncode == 1
    assert "kernel idle was asked for and is unsupported: it needs a newer chip" in done.stdout


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("gemm.state and not gemm.state.s and not family", ["test_reused_buffers", "test_repeats"]),
        ("shape.small or gemm.plain", ["test_plain", "test_small"]),
        (
            "(LAYOUT.padded/double/numpy/f32 or test_plain) and not stream",
            ["test_plain", "test_padded"],
        ),
    ],
)
def test_k_is_pytests_and_takes_any_part_of_an_id(tmp_path, expression, expected):
    words = ("-k", expression, "--dtype=f32", "--collect-only", "-q")
    assert re.findall(r"::(\w+)\[", run(tmp_path, "Sound", *words)[0].stdout) == expected


def test_empty_selection_says_why(tmp_path):
    done, results = run(tmp_path, "Sound", "-k", "no_such_test")
    assert done.returncode == 5
    assert "nothing is selected by -k no_such_test" in done.stdout
    assert results.cases == []


def test_x_stops_at_a_crash_and_lf_takes_it_up(tmp_path):
    done, results = run(tmp_path, "Crashing", *PLAIN, "-x")
    assert done.returncode == 1
    assert [c.status for c in results.cases] == ["pass"] * 3 + ["crash"] + ["not-run"] * 4
    done, results = run(tmp_path, "Sound", *PLAIN, "--lf")
    assert done.returncode == 0
    assert statuses(results) == {"f16": "pass"}
    assert results.selection["pytest"] == ["--lf"]


def test_collect_only_lists_cases_and_writes_nothing(tmp_path):
    done, results = run(tmp_path, "AlwaysCrashing", *PLAIN, "--collect-only", "-q")
    assert (done.returncode, results) == (0, None)
    assert "conformance/gemm/test_basics.py::test_plain[double-numpy-f16]" in done.stdout


def test_pdb_stops_in_the_failure(tmp_path):
    words = ["run", f"--device={DEVICES}:Wrong", *PLAIN, "--dtype=f16", "--pdb"]
    command = [sys.executable, "-m", "xconform.conformance.cli", *words]
    done = subprocess.run(command, cwd=tmp_path, input="where\nc\n", capture_output=True, text=True)
    assert done.returncode == 1
    assert "assert_equal()" in done.stdout


def test_error_in_setup_is_a_failure(tmp_path):
    (tmp_path / "broken.py").write_text(
        "def pytest_runtest_setup(item):\n    assert 'f16' not in item.name, 'no licence'\n"
    )
    done, results = run(tmp_path, "Sound", *PLAIN, "--dtype=f32,f16", "-p", "broken")
    assert done.returncode == 1
    assert statuses(results) == {"f32": "pass", "f16": "fail"}
    assert "no licence" in results.cases[1].message


def test_collection_error_is_red_and_explained(tmp_path):
    (tmp_path / "test_broken.py").write_text("import no_such_module\n")
    done, results = run(tmp_path, "Sound", "test_broken.py")
    assert done.returncode == 1
    assert not results.complete
    assert "no_such_module" in done.stdout


@pytest.mark.parametrize(
    ("option", "says"),
    [
        ("--results=no/such/r.json", "r.json cannot be written"),
        ("--results=.", "cannot be written"),
        ("--baseline=absent.toml", "absent.toml cannot be read"),
        ("--baseline=", "--baseline is empty"),
        ("--case-timeout=0", "--case-timeout must be"),
        ("--dist=each", "--dist=each"),
    ],
)
def test_bad_option_is_refused_before_a_device_opens(tmp_path, option, says):
    done = xconform("run", f"--device={DEVICES}:CrashingOnOpen", option, cwd=tmp_path)
    assert done.returncode == 4
    assert says in done.stdout


@pytest.mark.parametrize("bad", ["--case=gemm.nope", "--levle=full", "--seed=x", "--device=nope"])
def test_run_that_never_begins_is_not_green_and_loses_nothing(tmp_path, cli, bad):
    before = Path(saved("r.json")).read_bytes()
    for _ in range(2):
        words = (f"--device={DEVICES}:Sound", bad, "--results", "r.json")
        assert xconform("run", *words, cwd=tmp_path).returncode == 4
    status, text = cli("check", "r.json")
    assert (status, "r.json.earlier" in text) == (1, True)
    assert Path("r.json.earlier").read_bytes() == before


def test_help_and_listing_leave_results_alone_and_a_whole_run_replaces_them(tmp_path, cli):
    before, words = Path(saved("r.json")).read_bytes(), (f"--device={DEVICES}:Sound", *PLAIN)
    for option in ("--help", "--collect-only"):
        xconform("run", *words, "--results=r.json", option, cwd=tmp_path)
    assert Path("r.json").read_bytes() == before
    xconform("run", *words, "--results=r.json", "-n0", cwd=tmp_path)
    assert [path.name for path in tmp_path.glob("r.json*")] == ["r.json"]


def test_no_text_of_a_backend_is_a_workflow_command(tmp_path, cli):
    (tmp_path / "loud.py").write_text(
        "from tests.doubles import *\n"
        "TEXT = 'no\\n::stop-commands::abc\\n  ::error::x\\r::warning::y ##[error]z'\n"
        "class Loud(NumpyKernel):\n"
        "    def launch(self, call, stream=None):\n"
        "        print(TEXT)\n"
        "        raise RuntimeError(TEXT)\n"
    )
    words = (
        *PLAIN,
        "--dtype=f32",
        "--kernel=loud.py:Loud",
        "--label=::notice::l",
        "-rA",
        "--tb=long",
    )
    done, _ = run(tmp_path, "Sound", *words, env={**os.environ, "PYTHONPATH": str(ROOT)})
    for text in (done.stdout, *(cli("check", "results.json", x)[1] for x in ("-v", "--markdown"))):
        assert "RuntimeError" in text
        assert not re.search(r"^\s*::|##\[", text, re.M)


def test_repeat_command_says_that_it_reproduced_the_failure(plain, tmp_path):
    done = xconform(*shlex.split(plain[1].findings[0].repeat)[1:], cwd=plain[0])
    assert done.returncode == 1
    assert "The failure is reproduced" in done.stdout
    assert "no pass at all" not in done.stdout


@pytest.mark.slow
def test_new_wrong_answer_is_tried_in_the_other_dtypes(tmp_path):
    cases = ["gemm.shape.deep/double/numpy/f32"]
    cases += [f"gemm.search/double/numpy/{dtype}" for dtype in ("f16", "bf16")]
    _, results = run(tmp_path, "WrongWhenDeep", *(f"--case={id}" for id in cases), "-n1")
    assert statuses(results) == {"f32": "fail", "f16": "fail", "bf16": "pass"}
    [led] = (case for case in results.cases if case.dtype == "f16")
    done = xconform(*shlex.split(led.repeat)[1:], cwd=tmp_path)
    assert "The failure is reproduced" in done.stdout
    assert re.search(r"\b2 fail", done.stdout)


def test_a_kernel_that_got_few_of_its_problems_has_that_in_every_verdict(tmp_path, cli):
    words = ("--case=gemm.shape.small/double/numpy/f32", "-n0")
    done, results = run(tmp_path, "Slow", *words)
    (case,) = results.cases
    planned = case.problems + case.left_out
    says = f"numpy got only {case.problems} of its {planned} problems"
    later = cli("check", "results.json"), cli("diff", "results.json", "results.json")
    for status, text in ((done.returncode, done.stdout), *later):
        assert (status, f"GREEN, but {says}" in text) == (0, True), text
        assert f"--problems={planned} gives it all" in " ".join(text.split())
    assert says in cli("check", "results.json", "--markdown")[1]
    done, results = run(tmp_path, "Slow", *words, f"--problems={planned}")
    assert (results.cases[0].problems, "GREEN\n" in done.stdout) == (planned, True)


def test_a_selection_in_which_every_case_meets_a_listed_bug_is_green(tmp_path, cli):
    done, results = run(tmp_path, "KnownToBeWrong", *PLAIN, "--dtype=f16", "-n0")
    assert [bool(case.known) for case in results.cases] == [True]
    later = cli("check", "results.json"), cli("diff", "results.json", "results.json")
    assert [done.returncode, *(status for status, _ in later)] == [0, 0, 0]
