"""Written reproducers fail with the fault, and pass without it."""

import os
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.running import make_case
from xconform.conformance.engine.explain import reproducer
from xconform.conformance.engine.outcome import run_case
from xconform.conformance.engine.run.sandbox import Sandbox
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import NoSandbox
from xconform.devices.pytorch.native import NativeKernel

HEADER = "import ctypes, torch\nkept = {}\ndef gemm(a, b):\n    m, n = len(a), b.shape[1]\n    "


pytestmark = pytest.mark.usefixtures("few_trials")


def written(cpu, kernel, problem, folder):
    """What is named as the script of a problem that fails."""
    line, kernel = Line.parse(problem), kernel or cpu.kernels()[0]
    case = make_case("gemm.plain", cpu, line.product.dtype, kernel)

    def test(case):
        case.ledger.attempt(case.fit.adopt(line))

    name = f"{kernel.module.__file__}:gemm" if hasattr(kernel, "module") else kernel.name
    spec = replace(case.spec, requirement=replace(case.requirement, test=test), named=("cpu", name))
    outcome = run_case(spec, case.settings)
    assert outcome.status in ("fail", "flaky")
    causes = [failed.cause for failed in outcome.new]
    return reproducer.write_reproducers(outcome.case.subject, causes, folder)


FAULTS = {
    "unwritten row": (
        "f16 5x7x3",
        "c = a.new_empty(m, n); c[1:] = a[1:] @ b; return c",
        r"out\[0, 0\] = nan",
    ),
    "store past the end": (
        "bf16 5x7x3",
        "c = a.new_empty(m, n); ctypes.memset(c.data_ptr() + c.nbytes, 0, 2)\n"
        "    return c.copy_(a @ b)",
        "outside the output",
    ),
    "changed input": (
        "f32 5x7x3",
        "c = a @ b; a.neg_(); return c",
        "the input a",
    ),
    "only when large": (
        "f32 300x300x302",
        "c = a @ b; c[-1, -1] += min(m, n, len(b)) >= 300; return c",
        r"1 of 90000 elements wrong: out\[299, 299\]",
    ),
    "tf32 when large": (
        "f32 200x200x200 values=input-bits",
        "return (a.half().float() if min(m, n, len(b)) >= 200 else a) @ b",
        "elements wrong",
    ),
    "half sums": (
        "f16 64x64x64 values=normal",
        "return sum(a[:, k, None] * b[k] for k in range(len(b)))",
        "elements wrong",
    ),
    "loses NaN": (
        "f32 4x4x4 values=nan-and-inf data=1",
        "return a.nan_to_num(0, 0, 0) @ b.nan_to_num(0, 0, 0)",
        "expected (nan|-?inf)",
    ),
    "truncates": (
        "bf16 8x8x8 values=rounding",
        "return (a.float() @ b.float()).view(a.dtype)[:, 1::2]",
        "elements wrong",
    ),
    "stale weight": (
        "f32 6x6x6 history=same-buffers",
        "return a @ kept.setdefault(b.data_ptr(), (b.clone(), b))[0]",
        "elements wrong",
    ),
    "reused result": (
        "f32 6x6x6 history=same-size",
        "return kept.setdefault((m, n), a @ b).copy_(a @ b)",
        "elements wrong",
    ),
    "second call of a size": (
        "f32 6x6x6 history=same-size",
        "c = a @ b + (kept.get(0) == (m, n, len(b))); kept[0] = m, n, len(b); return c",
        "elements wrong",
    ),
    "weight cached by its first element": (
        "f32 6x6x6 history=same-buffers",
        "key = b.data_ptr(), *b.flatten()[:1].tolist()\n"
        "    return a @ kept.setdefault(key, (b.clone(), b))[0]",
        "elements wrong",
    ),
    "workspace that keeps NaN": (
        "f32 6x6x6 history=after-nan",
        "c = a @ b + 0 * kept.get(0, 0); kept[0] = (a @ b).sum(); return c",
        "= nan",
    ),
    "ring of four results": (
        "f32 6x6x6 history=queued",
        "kept[0] = turn = (kept.get(0, 0) + 1) % 4\n"
        "    return kept.setdefault((m, n, turn), a @ b).copy_(a @ b)",
        "elements wrong",
    ),
    "every tenth call": (
        "f32 6x6x6 history=repeated",
        "kept[0] = kept.get(0, 0) + 1; return a @ b + (kept[0] % 10 == 0)",
        "elements wrong",
    ),
    "raises": (
        "f32 5x7x3",
        r"assert m > 5, 'few rows\rraise SystemExit\0'; return a @ b",
        "few rows",
    ),
}


@pytest.mark.parametrize(("problem", "body", "says"), FAULTS.values(), ids=FAULTS)
def test_script_follows_the_fault(cpu, load, tmp_path, problem, body, says):
    kernel = load(body, HEADER)
    script = written(cpu, kernel, problem, tmp_path / "out")
    assert list(script.parent.iterdir()) == [script]
    assert len(script.read_text()) < 16_000
    assert "from xconform" not in script.read_text()
    with pytest.raises(AssertionError, match=says):
        runpy.run_path(str(script))
    Path(kernel.module.__file__).write_text(HEADER + "return a @ b")
    runpy.run_path(str(script))


def test_script_needs_no_xconform_and_no_folder(cpu, load, tmp_path):
    kernel = load("return a @ b + 1", HEADER)
    text = written(cpu, kernel, "f32 4x4x4", tmp_path / "out").read_text()
    blocked = f"import sys; sys.modules['xconform'] = None\n{text}"
    ran = subprocess.run([sys.executable, "-"], input=blocked, capture_output=True, text=True)
    assert "AssertionError: 1 of 1 elements wrong" in ran.stderr


def test_edited_script_is_kept(cpu, load, tmp_path):
    given = cpu, load("return a @ b + 1", HEADER), "f32 4x4x4", tmp_path
    first = written(*given)
    assert written(*given) == first
    first.write_text("my notes")
    assert written(*given) != first
    assert first.read_text() == "my notes"


def test_folder_that_cannot_be_made_costs_only_the_script(cpu, load, tmp_path):
    kernel = load("return a @ b + 1", HEADER)
    told = written(cpu, kernel, "f32 4x4x4", Path(kernel.module.__file__))
    assert told.startswith("none could be written")


def test_a_script_that_does_not_fail_is_not_named(cpu, load, tmp_path):
    kernel = load(f"import os; return a @ b + (os.getpid() == {os.getpid()})", HEADER)
    assert written(cpu, kernel, "f32 4x4x4", tmp_path / "out").startswith("none, since")
    assert not (tmp_path / "out").exists()


def test_a_script_that_fails_for_another_reason_gives_way_to_one_that_uses_the_suite(
    cpu, load, tmp_path, monkeypatch
):
    monkeypatch.setattr(reproducer, "standalone", lambda *_: reproducer.Script("misspelt"))
    script = written(cpu, load("return a @ b + 1", HEADER), "f32 4x4x4", tmp_path / "out")
    with pytest.raises(AssertionError, match="elements wrong"):
        runpy.run_path(str(script))


@pytest.fixture
def no_second_process(monkeypatch):
    """As on a GPU in exclusive mode. A script is then tried here, where torch is patched."""

    def refuse(*_):
        raise NoSandbox("the device is in use")

    monkeypatch.setattr(Sandbox, "run", refuse)


@pytest.mark.parametrize(
    ("operator", "problem"),
    [
        ("torch.mm", "bf16 5x6x7 a=column-major b.offset=3"),
        ("torch.addmm", "f32 5x6x7 bias=row alpha=2 beta=0 allocate=yes"),
        ("torch.Tensor.addmm_", "f64 5x6x7 bias=full beta=-4 inplace=yes"),
        ("torch.baddbmm", "f16 5x6x7 bias=scalar batch=3 alpha=-1"),
        ("torch.matmul", "f32 5x1x7 call=vector"),
        ("torch.nn.functional.linear", "f32 5x6x7 call=linear bias=row"),
        ("torch._int_mm", "i8 5x6x7"),
        ("torch._scaled_mm", "e4m3 16x16x16 b=column-major"),
    ],
)
@pytest.mark.usefixtures("no_second_process")
def test_script_calls_torch_as_native_did(cpu, tmp_path, monkeypatch, operator, problem):
    sound = eval(operator, {"torch": torch})
    with monkeypatch.context() as patch:
        patch.setattr(operator, lambda *args, **options: sound(*args, **options).add_(1))
        script = written(cpu, None, problem, tmp_path)
        with pytest.raises(AssertionError, match="elements wrong"):
            runpy.run_path(str(script))
    assert "from xconform" not in script.read_text()
    runpy.run_path(str(script))


@pytest.mark.usefixtures("no_second_process")
def test_kernel_object_is_called_through_the_suite(cpu, load, tmp_path):
    kernel = load("""
        from xconform.devices.pytorch.native import NativeKernel
        class gemm(NativeKernel): pass
    """)
    kernel.module = SimpleNamespace(__file__=tmp_path / "mine0.py")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NativeKernel, "compute", lambda self, call: torch.zeros(call.out.shape))
        script = str(written(cpu, kernel, "f32 5x6x7 bias=row allocate=yes", tmp_path))
        with pytest.raises(AssertionError, match="elements wrong"):
            runpy.run_path(script)
    runpy.run_path(script)
