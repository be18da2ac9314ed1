"""The manual says what the code does."""

import importlib
import re
import runpy

import pytest

from tests.running import ROOT, xconform
from xconform.conformance import checking

DOCS = ROOT / "docs"
GENERATED = runpy.run_path(DOCS / "generate.py")["PAGES"]


@pytest.mark.parametrize("name", GENERATED)
def test_generated_page_is_current(name):
    assert (DOCS / name).read_text("utf-8") == GENERATED[name](), "run python docs/generate.py"


def anchors(page):
    """As GitHub makes them of its headings."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))],
    ids=lambda p: p.name,
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def readmes_command(start):
    (line,) = re.findall(f"^xconform ({start}.*)", (ROOT / "README.md").read_text("utf-8"), re.M)
    return line.split()


def test_the_readmes_python_runs_and_so_does_the_workload_that_it_records(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checking, "_EFFORT", 0.02)
    names = {}
    for example in re.findall(
        r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S
    ):
        exec(example, names)
    with pytest.raises(AssertionError, match="K tail"):
        names["assert_gemm"](names["a"][:, :-8] @ names["b"][:-8], names["a"], names["b"])
    ran = xconform(*readmes_command("run --shape"), cwd=tmp_path)
    assert (ran.returncode, "8x256x64" in ran.stdout) == (0, True), ran.stdout


def test_the_readmes_judging_runs(tmp_path):
    (folder := tmp_path / "generated" / "one").mkdir(parents=True)
    (folder / "model.py").write_text("def matmul(a, b):\n    return a @ b + 1\n")
    verb, pattern, *options = readmes_command("judge")
    ran = xconform(verb, *tmp_path.glob(pattern), *options, cwd=tmp_path)
    assert (ran.returncode, '"verdict": "fail"' in ran.stdout) == (1, True), ran.stdout


@pytest.mark.parametrize(
    "package", ["xconform.conformance", "xconform.devices", "xconform.kernels"]
)
def test_every_public_name_is_listed(package):
    listed = (DOCS / "api.md").read_text("utf-8")
    assert [n for n in importlib.import_module(package).__all__ if f"`{n}" not in listed] == []
