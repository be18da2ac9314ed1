"""A listed bug's script is a whole program that needs only the backend, and the suite runs it."""

import ast
import builtins
import json
import os
import re
import subprocess
import symtable
import sys
from dataclasses import replace
from html import unescape
from pathlib import Path

import pytest
import torch
from markdown_it import MarkdownIt

from tests.running import make_case, run_cases
from xconform.conformance.engine import examining
from xconform.conformance.engine.explain.witnessing import witnessed
from xconform.conformance.known import KnownBug, known_bugs, torch_int_mm_saturates
from xconform.devices.cpu import CpuDevice
from xconform.reports.model.effects import CRASH
from xconform.reports.site import build

each_bug = pytest.mark.parametrize("bug", known_bugs(), ids=lambda bug: bug.id)
BACKENDS = {"torch", "triton", "dpnp", "dpctl", "vulkan"}
BACKENDS |= {"executorch", "mlx", "onnx", "onnxruntime"}
SATURATES = torch_int_mm_saturates.BUG


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    """The exit status and the output of each script. Compiling would take most of a minute."""
    if not hasattr(os, "fork"):
        pytest.skip("each script would import torch again")
    folder = tmp_path_factory.mktemp("scripts")
    for bug in known_bugs():
        (folder / f"{bug.id}.py").write_text(bug.script, encoding="utf-8")
    command = [sys.executable, "-P", Path(__file__).with_name("run_scripts.py"), folder]
    env = os.environ | {"TORCHDYNAMO_DISABLE": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, check=True)
    statuses = json.loads(done.stdout)
    return {id: (status, (folder / f"{id}.txt").read_text()) for id, status in statuses.items()}


@each_bug
def test_it_gives_a_verdict_or_says_in_one_line_what_is_absent(endings, bug):
    """Either verdict will do, so nothing here rests on the processor or on timing."""
    status, output = endings[bug.id]
    assert "Traceback" not in output
    if status == 4:
        absent = "No module named|has no (working device|back end|lavapipe)|libggml|[Vv]ulkan"
        assert re.fullmatch(f"cannot tell: .*({absent}).*\n", output)
        assert not re.search("xconform|threadpoolctl", output)
        assert not (bug.package == "torch" and bug.default_device == "cpu")
    elif bug.effect == CRASH and status:
        assert "right: it returns" in output
    else:
        assert re.search("  right: .+\n  got:   .+\n", output)
        assert {0: "the bug is not there", 1: "the bug is there"}[status] in output


@each_bug
def test_it_imports_only_its_backend_and_defines_every_name_that_it_uses(bug):
    """This holds the scripts of absent backends too."""

    def used(scope):
        own = {x.get_name() for x in scope.get_symbols() if x.is_global() and x.is_referenced()}
        return own.union(*map(used, scope.get_children()))

    module = symtable.symtable(bug.script, bug.id, "exec")
    defined = {x.get_name() for x in module.get_symbols() if x.is_assigned() or x.is_imported()}
    assert used(module) <= defined | set(dir(builtins))
    nodes = list(ast.walk(ast.parse(bug.script)))
    imported = [x.name for node in nodes if isinstance(node, ast.Import) for x in node.names]
    imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {x.partition(".")[0] for x in imported} <= {*sys.stdlib_module_names, *BACKENDS, "numpy"}
    assert len(bug.script) < 20_000  # what the site shows of one


def run(script, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["bug.py", *arguments])
    try:
        exec(script, {"__name__": "__main__"})
    except SystemExit as end:
        return end.code
    return 0


def answering(number):
    return lambda a, b: torch.full((2, 2), number)


@pytest.mark.parametrize(("got", "status"), [(255, "the bug is there"), (32258, 0), (7, 0)])
def test_it_fails_while_that_very_bug_is_there(monkeypatch, capsys, got, status):
    monkeypatch.setattr(torch, "_int_mm", answering(got))
    assert run(SATURATES.script, monkeypatch) == status
    assert f"right: [32258]\n  got:   [{got}]\n" in capsys.readouterr().out


def test_another_error_or_an_absent_device_is_no_verdict(monkeypatch, capsys):
    assert run(SATURATES.script, monkeypatch, "cuda:99") == 4
    monkeypatch.setattr(torch, "_int_mm", lambda a, b: 1 / 0)
    assert run(SATURATES.script, monkeypatch) == 4
    absent, error = capsys.readouterr().err.splitlines()
    assert "has no working device 'cuda:99'" in absent
    assert error == "cannot tell: ZeroDivisionError: division by zero"


def test_a_lost_device_is_the_bug(monkeypatch):
    def loses_it(a, b):
        monkeypatch.setattr(torch, "ones", None)
        raise RuntimeError("misaligned address")

    monkeypatch.setattr(torch, "_int_mm", loses_it)
    assert run(SATURATES.script, monkeypatch) == "the bug is there"


@pytest.fixture
def cpu():
    device = CpuDevice()
    yield device
    device.close()


def test_the_suite_runs_that_very_text_in_silence(cpu, monkeypatch, capsys):
    monkeypatch.setattr(torch, "_int_mm", answering(7))
    assert not witnessed(make_case("gemm.plain", cpu).ledger.examiner, SATURATES)
    monkeypatch.setattr(KnownBug, "script", SATURATES.script.replace("[255]", "[7]"))
    assert witnessed(make_case("gemm.plain", cpu).ledger.examiner, SATURATES)
    assert capsys.readouterr().out == ""


def test_results_the_site_and_the_bug_report_carry_it(cpu, monkeypatch, tmp_path):
    def spoiled(a, b, out=None):
        result = (a.double() @ b.double()).int()
        result = result.fill_(255) if len(b) > 1 else result
        return result if out is None else out.copy_(result)

    bug = replace(SATURATES, context="*", gives=None)
    monkeypatch.setattr(examining, "known_bugs", lambda: [bug])
    monkeypatch.setattr(torch, "_int_mm", spoiled)
    results = run_cases(cpu, ["gemm.plain"], ["i8"])
    assert [finding.script for finding in results.findings] == [bug.script]
    build([results], tmp_path)
    (page,) = (tmp_path / "findings").glob("*.html")
    texts = re.findall(r'"command"><pre>(.*?)</pre>', page.read_text("utf-8"), re.S)
    *commands, report = map(unescape, texts)
    assert bug.script in commands
    assert bug.script in [block.content for block in MarkdownIt("commonmark").parse(report)]


def test_the_command_runs_it_or_prints_it():
    def command(*words):
        words = [sys.executable, "-m", "xconform.conformance.known", SATURATES.id, *words]
        return subprocess.run(words, capture_output=True, text=True)

    assert command("--print").stdout == SATURATES.script
    done = command("cpu")
    assert "right: [32258]" in done.stdout
    assert done.returncode == ("got:   [255]" in done.stdout)
