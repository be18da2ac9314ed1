"""Written reproducers fail with the fault, and pass without it."""

import re
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.running import make_case
from xconform.conformance.engine.explain.reproducer import write_reproducers
from xconform.conformance.engine.judge.exact import exact
from xconform.conformance.engine.outcome import Outcome
from xconform.conformance.engine.settings import Settings
from xconform.devices.pytorch.native import NativeKernel
from xconform.kernels.arrangement import COLUMN, Arrangement

HEADER = "import ctypes, torch\nkept = {}\ndef gemm(a, b):\n    m, n = len(a), b.shape[1]\n    "


def written(case, folder):
    outcome = Outcome(replace(case.spec, named=("cpu", case.kernel.name)), case.settings)
    assert outcome.status in ("fail", "flaky")
    write_reproducers(outcome, folder)
    return Path(re.search(r"reproducer: (.*\.py)", outcome.message)[1])


def given(*size):
    return Settings(shapes=(size,))


FAULTS = {
    "unwritten row": (
        ("gemm.shape.given", "f16", (5, 7, 3)),
        "c = a.new_empty(m, n); c[1:] = a[1:] @ b; return c",
        r"out\[0, 0\] = nan",
    ),
    "store past the end": (
        ("gemm.shape.given", "bf16", (5, 7, 3)),
        "c = a.new_empty(m, n); ctypes.memset(c.data_ptr() + c.nbytes, 0, 2)\n"
        "    return c.copy_(a @ b)",
        "outside the output",
    ),
    "changed input": (
        ("gemm.state.buffers", "f32", (5, 7, 3)),
        "c = a @ b; a.neg_(); return c",
        "the input a",
    ),
    "only when large": (
        ("gemm.shape.given", "f32", (300, 301, 302)),
        "c = a @ b; c[-1, -1] += min(m, n, len(b)) >= 300; return c",
        r"1 of 90000 elements wrong: out\[299, 299\]",
    ),
    "tf32 when large": (
        ("tolerance.probe.input-bits", "f32", (200, 200, 200)),
        "return (a.half().float() if min(m, n, len(b)) >= 200 else a) @ b",
        "elements wrong",
    ),
    "half sums": (
        ("tolerance.bound.random", "f16", (64, 64, 64)),
        "return sum(a[:, k, None] * b[k] for k in range(len(b)))",
        "elements wrong",
    ),
    "loses NaN": (
        ("gemm.values.nonfinite", "f32", (4, 4, 4)),
        "return a.nan_to_num(0, 0, 0) @ b.nan_to_num(0, 0, 0)",
        "expected (nan|-?inf)",
    ),
    "truncates": (
        ("tolerance.probe.rounding", "bf16", (8, 8, 8)),
        "return (a.float() @ b.float()).view(a.dtype)[:, 1::2]",
        "elements wrong",
    ),
    "stale weight": (
        ("gemm.state.buffers", "f32", (6, 6, 6)),
        "return a @ kept.setdefault(b.data_ptr(), (b.clone(), b))[0]",
        "elements wrong",
    ),
    "reused result": (
        ("gemm.state.sequence", "f32", (6, 6, 6)),
        "return kept.setdefault((m, n), a @ b).copy_(a @ b)",
        "elements wrong",
    ),
    "raises": (
        ("gemm.shape.given", "f32", (5, 7, 3)),
        r"assert m > 5, 'few rows\rraise SystemExit\0'; return a @ b",
        "few rows",
    ),
}


@pytest.mark.parametrize(("where", "body", "says"), FAULTS.values(), ids=FAULTS)
def test_script_follows_the_fault(cpu, load, tmp_path, where, body, says):
    (requirement, dtype, size), kernel = where, load(body, HEADER)
    script = written(make_case(requirement, cpu, dtype, kernel, given(*size)), tmp_path / "out")
    assert list(script.parent.iterdir()) == [script]
    assert len(script.read_text()) < 10_000
    with pytest.raises(AssertionError, match=says):
        runpy.run_path(str(script))
    Path(kernel.module.__file__).write_text(HEADER + "return a @ b")
    runpy.run_path(str(script))


def test_script_needs_no_xconform_and_no_folder(cpu, load, tmp_path):
    kernel = load("return a @ b + 1", HEADER)
    text = written(make_case("gemm.plain", cpu, "f32", kernel), tmp_path / "out").read_text()
    blocked = f"import sys; sys.modules['xconform'] = None\n{text}"
    ran = subprocess.run([sys.executable, "-"], input=blocked, capture_output=True, text=True)
    assert "AssertionError: 1 of 1 elements wrong" in ran.stderr


def test_edited_script_is_kept(cpu, load, tmp_path):
    case = make_case("gemm.plain", cpu, "f32", load("return a @ b + 1", HEADER))
    first = written(case, tmp_path)
    assert written(case, tmp_path) == first
    first.write_text("my notes")
    assert written(case, tmp_path) != first
    assert first.read_text() == "my notes"


def test_folder_that_cannot_be_made_costs_only_the_script(cpu, load, tmp_path):
    kernel = load("return a @ b + 1", HEADER)
    case = make_case("gemm.plain", cpu, "f32", kernel)
    outcome = Outcome(replace(case.spec, named=("cpu", "")), case.settings)
    write_reproducers(outcome, Path(kernel.module.__file__))
    assert re.search("elements wrong.*none could be written", outcome.message, re.S)


def only(recipe, case):
    """`case`, with one problem in place of its requirement's."""

    def test(case):
        case.attempt(case.fit.problem({"size": (5, 6, 7), **recipe}), exact)

    requirement = replace(case.requirement, test=test)
    return replace(case, spec=replace(case.spec, requirement=requirement))


@pytest.mark.parametrize(
    ("operator", "dtype", "recipe"),
    [
        ("torch.mm", "bf16", {"a": COLUMN, "b.offset": 3, "out": Arrangement(pad=2)}),
        ("torch.addmm", "f32", {"bias": "row", "alpha": 2.0, "beta": 0.0, "allocate": True}),
        ("torch.Tensor.addmm_", "f64", {"bias": "full", "beta": -3.0, "inplace": True}),
        ("torch.baddbmm", "f16", {"bias": "scalar", "batch": ((3,), ()), "alpha": -1.0}),
        ("torch.matmul", "f32", {"call": "vector", "size": (5, 1, 7)}),
        ("torch.nn.functional.linear", "f32", {"call": "linear", "bias": "row"}),
        ("torch._int_mm", "i8", {}),
        ("torch._scaled_mm", "e4m3", {"size": (16, 16, 16), "b": COLUMN}),
    ],
)
def test_script_calls_torch_as_native_did(cpu, tmp_path, monkeypatch, operator, dtype, recipe):
    sound = eval(operator, {"torch": torch})
    with monkeypatch.context() as patch:
        patch.setattr(operator, lambda *args, **options: sound(*args, **options).add_(1))
        script = written(only(recipe, make_case("gemm.plain", cpu, dtype)), tmp_path)
        with pytest.raises(AssertionError, match="elements wrong"):
            runpy.run_path(str(script))
    assert "xconform" not in script.read_text()
    runpy.run_path(str(script))


def test_kernel_object_is_called_through_the_suite(cpu, load, tmp_path):
    kernel = load("""
        from xconform.devices.pytorch.native import NativeKernel
        class gemm(NativeKernel): pass
    """)
    case = only({"bias": "row", "allocate": True}, make_case("gemm.plain", cpu, "f32", kernel))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NativeKernel, "compute", lambda self, call: torch.zeros(call.out.shape))
        named = ("cpu", f"{tmp_path / 'mine0.py'}:gemm")
        outcome = Outcome(replace(case.spec, named=named), case.settings)
        write_reproducers(outcome, tmp_path)
        script = outcome.message.rpartition("reproducer: ")[2]
        with pytest.raises(AssertionError, match="elements wrong"):
            runpy.run_path(script)
    runpy.run_path(script)
