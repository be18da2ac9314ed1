"""The manual says what the code does."""

import importlib
import re
import runpy

import pytest

from tests.running import ROOT
from xconform.conformance import checking

DOCS = ROOT / "docs"
GENERATED = runpy.run_path(DOCS / "generate.py")["PAGES"]


@pytest.mark.parametrize("name", GENERATED)
def test_generated_page_is_current(name):
    assert (DOCS / name).read_text("utf-8") == GENERATED[name](), "run python docs/generate.py"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readmes_python_runs(monkeypatch):
    monkeypatch.setattr(checking, "_EFFORT", 0.02)
    names = {}
    for example in re.findall(
        r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S
    ):
        exec(example, names)
    with pytest.raises(AssertionError, match="K tail"):
        names["assert_gemm"](names["a"][:, :-8] @ names["b"][:-8], names["a"], names["b"])


@pytest.mark.parametrize(
    "package", ["xconform.conformance", "xconform.devices", "xconform.kernels"]
)
def test_every_public_name_is_listed(package):
    listed = (DOCS / "api.md").read_text("utf-8")
    assert [n for n in importlib.import_module(package).__all__ if f"`{n}" not in listed] == []
