"""What was written against the first release, or by it, keeps working. Its files never change."""

import importlib
import re

import pytest

from tests.running import ROOT, xconform
from xconform.reports.model import files

RELEASED = ROOT / "tests" / "released"
BASELINE = f"--baseline={RELEASED / 'baseline.toml'}"


def public_names():
    table = (RELEASED / "api.md").read_text("utf-8").partition("## Python")[2]
    module = ""
    for home, names in re.findall(r"^\| (?:`([\w.]+)` )?\| (`.*?) \|", table, re.M):
        module = home or module
        yield from ((module, name) for name in re.findall(r"`(\w+)`", names))


def test_every_public_name_imports_from_where_it_did():
    names = list(public_names())
    assert len(names) == 22
    assert [pair for pair in names if not hasattr(importlib.import_module(pair[0]), pair[1])] == []


def run(folder, *words):
    done = xconform("run", "-n0", *words, "--results=r.json", cwd=folder)
    assert done.returncode == 0, done.stdout
    return files.load(folder / "r.json").cases


def test_plugin_gets_the_verdicts_that_it_got_and_its_baseline_accepts_them(tmp_path):
    old = files.load(RELEASED / "results.json")
    words = ["-k", *old.selection["keyword"], "--dtype=f32,f16,i8", BASELINE]
    cases = run(tmp_path, f"--device={RELEASED / 'plugin.py'}:Board", *words)
    assert {c.id: c.status for c in cases} == {c.id: c.status for c in old.cases}
    assert xconform("diff", RELEASED / "results.json", tmp_path / "r.json").returncode == 0


@pytest.mark.parametrize("words", [["-k", "test_combined"], [f"--shape={RELEASED}/recording.json"]])
def test_declared_kernel_passes_on_drawn_and_on_recorded_problems(tmp_path, words):
    cases = run(tmp_path, f"--kernel={RELEASED / 'declared.py'}:gemm", "-m", "gemm", *words)
    assert {case.dtype for case in cases if case.status == "pass" and case.problems > 3} == {"f32"}


def test_results_are_gated_and_published(tmp_path):
    results = RELEASED / "results.json"
    assert xconform("check", results).returncode == 1
    assert xconform("check", results, BASELINE).returncode == 0
    assert xconform("report", results, "--out", tmp_path).returncode == 0
