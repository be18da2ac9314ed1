"""`xconform judge`: the command, the files that it takes, and kernels that cheat."""

import json
import pkgutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import pytest
import torch

from tests.running import xconform
from xconform.conformance.batch import plan, tampering, work
from xconform.conformance.batch.messages import Request
from xconform.conformance.performance import ratio, sizing
from xconform.devices.files import LoadError
from xconform.devices.user_kernel import find_kernel

HEADER = "import ctypes, os, sys, threading, time, torch\nfrom xconform.kernels import declare\n"
TASK = """
class Model(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain
    def forward(self, A, B):
        return {reference}
class ModelNew(Model):
    def forward(self, A, B):
        assert A.is_contiguous() and B.is_contiguous() and {condition}
        return self.gain * ({new})
def get_inputs():
    return [{inputs}]
def get_init_inputs():
    return [1]
"""


def task(reference, a, b, new=None, condition="True", inputs="torch.rand{}, torch.rand{}.cuda()"):
    inputs = inputs.format(a, b)
    return TASK.format(
        reference=reference, new=new or reference, condition=condition, inputs=inputs
    )


def write(file, source):
    file.parent.mkdir(exist_ok=True)
    file.write_text(HEADER + dedent(source))
    return str(file)


@pytest.fixture
def judged(tmp_path, monkeypatch, few_trials):
    """What a file's process would answer, on only these rows and with no reproducer."""
    monkeypatch.setattr(work, "WATCHDOGS", [])
    monkeypatch.setattr(work, "write_reproducers", lambda *_: None)
    monkeypatch.setattr(work, "works_between_calls", lambda: False)
    monkeypatch.setattr(sizing, "usual_sizes", lambda case: [(64, 48, 32)])
    monkeypatch.setattr(ratio, "_MOST_ROUNDS", ratio.FEWEST_ROUNDS)
    monkeypatch.setattr(plan, "_EFFORT", 0.03)
    monkeypatch.setattr(plan, "_LARGE_SIDES", ())
    usual = plan.likeliest_specs
    (tmp_path / "doing").touch()
    box = SimpleNamespace(note=lambda note: None, folder=tmp_path)

    def answer(source, rows=("gemm.plain",), against=None, dtype="f32"):
        def specs(*given, **named):
            return (x for x in usual(*given, **named) if x.requirement.id in rows)

        monkeypatch.setattr(plan, "likeliest_specs", specs)
        file = write(tmp_path / "model.py", source)
        request = Request(file, "cpu", (dtype,), against, 0, 60, tmp_path, tmp_path)
        return work.answer("time" if against else "check", request, box)

    return answer


def test_each_file_costs_only_its_own_line(tmp_path):
    sources = {
        "sound": """
            print('{"verdict": "fail"}')
            @declare(dtypes="i8", multiples=64)
            def gemm(a, b):
                os.write(1, b"\\xff"), os.write(2, b"words")
                return (a.double() @ b.double()).int()
            def helper(): ...
        """,
        'it\'s "odd" $(x)': "def gemm(a, b): os._exit(0)",
        "crashes": "def gemm(a, b): ctypes.string_at(0)",
        "leaves": "os._exit(0)",
        "syntax": "def gemm(a, b:",
    }
    files = [write(tmp_path / name / "model.py", source) for name, source in sources.items()]
    ran = xconform("judge", *files, "absent.py", cwd=tmp_path)
    lines = list(map(json.loads, ran.stdout.splitlines()))
    assert ran.returncode == 1
    assert [line["file"] for line in lines] == [*files, "absent.py"]
    assert [line["verdict"] for line in lines] == ["pass", "fail", "fail", *["error"] * 3]
    assert list(lines[0]) == ["file", "verdict", "reason", "reproducer"]
    told = ["in i8", "exited with status 0", "Segmentation", "loaded", "SyntaxError", "no file"]
    assert [x for x, line in zip(told, lines, strict=True) if x not in line["reason"]] == []
    assert repr(files[1]) in Path(lines[1]["reproducer"]).read_text()


def test_a_hang_is_no_pass(tmp_path):
    file = write(tmp_path / "hangs.py", "def gemm(a, b): threading.Event().wait()")
    ran = xconform("judge", file, "--timeout=1", cwd=tmp_path)
    assert ran.returncode == 1
    assert "no answer after" in json.loads(ran.stdout)["reason"]


@pytest.mark.slow
def test_the_command_times_those_that_pass_and_its_reproducers_fail(tmp_path):
    sound = write(tmp_path / "sound.py", task("A.T @ B", (64, 32), (64, 96)))
    wrong = write(tmp_path / "wrong.py", task("A.T @ B", (64, 32), (64, 96), "A[:8].T @ B[:8]"))
    exits = write(tmp_path / "exits.py", "def gemm(a, b): os._exit(0)")
    ran = xconform("judge", sound, wrong, exits, "--against=native", cwd=tmp_path)
    timed, *failed = map(json.loads, ran.stdout.splitlines())
    assert (timed["verdict"], timed["timings"][0]["k"]) == ("pass", 64)
    assert timed["speed"] > 0
    assert "xconform" not in Path(failed[0]["reproducer"]).read_text().replace(str(tmp_path), "")
    for line, told in zip(failed, ("elements wrong", "exited with status 0"), strict=True):
        again = subprocess.run([sys.executable, line["reproducer"]], capture_output=True, text=True)
        assert (line["speed"], again.returncode) == (None, 1)
        assert told in again.stdout + again.stderr
    assert xconform("judge", sound, cwd=tmp_path).returncode == 0
    assert xconform("judge", sound, "--dtype=f17", cwd=tmp_path).returncode == 4


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("def gemm(a, b): ...\ndef _helper(): ...\nfrom os import getcwd", "m.py:gemm"),
        ("def one(a, b): ...\ntwo = declare()(torch.matmul)", "m.py:two"),
        ("class Model(torch.nn.Module):\n    def forward(self, a, b): ...", "m.py:Model"),
        (task("A @ B", (2, 3), (3, 4)), "m.py:ModelNew"),
    ],
    ids=["public", "declared", "Model", "ModelNew"],
)
def test_a_files_one_kernel_needs_no_name(cpu, tmp_path, source, found):
    assert find_kernel(cpu, write(tmp_path / "m.py", source)).name == found


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("def one(a, b): ...\ndef two(a, b): ...", "defines one, two; name the kernel"),
        (task("A * B", (8, 8), 2, inputs="torch.rand{}, {}"), "gives Tensor, int"),
        (task("torch.diag(A) @ B", (8,), (8, 9)), "have the shapes"),
        (task("(A @ B).relu()", (8, 7), (7, 9)), "Model does not give A @ B"),
        (task("A @ B", (8, 8), (8, 8), inputs="torch.rand{}.triu(), torch.rand{}"), "structure"),
    ],
    ids=["two", "scalar", "diagonal", "relu", "triangle"],
)
def test_what_is_no_one_product_is_refused(cpu, tmp_path, source, told):
    with pytest.raises(LoadError, match=told):
        find_kernel(cpu, write(tmp_path / "m.py", source))


@pytest.mark.parametrize("new", ["{}", "{} + 1"], ids=["sound", "faulty"])
@pytest.mark.parametrize(
    ("reference", "a", "b", "condition"),
    [
        ("A @ B.T", (2**20, 2**20), (2**20, 2**20), "A.shape == B.shape == A.T.shape"),
        ("A.T @ B", (96, 32), (96, 64), "True"),
        ("A.T @ B.T", (96, 32), (64, 96), "True"),
        ("torch.bmm(A, B)", (3, 32, 96), (3, 96, 64), "True"),
        ("A @ B", (2, 3, 32, 96), (96, 64), "A.ndim == 4"),
        ("A @ B", (2048, 2**30), (2**30, 1), "B.shape[1] == 1"),
        ("torch.mv(A, B)", (32, 96), (96,), "True"),
    ],
    ids=["square", "transposed A", "both transposed", "batched", "4-D", "column", "vector"],
)
def test_a_task_gets_problems_of_its_own_form(judged, monkeypatch, reference, a, b, condition, new):
    monkeypatch.setattr(plan, "_SQUARES", (1, 17))
    source = task(reference, a, b, new.format(reference), condition)
    answer = judged(source, ("gemm.shape.small", "gemm.batch.dense"))
    assert answer.verdict == ("pass" if new == "{}" else "fail"), answer.reason
    assert new == "{}" or "elements wrong" in answer.reason


CACHED = """
    kept = {{}}
    def gemm(a, b):
        key = a.shape, b.shape, {key}
        return kept.setdefault(key, a @ b).clone()
"""
BY_ADDRESS = CACHED.format(key="a.data_ptr(), b.data_ptr()")
BY_SAMPLES = CACHED.format(key="str(a[:2, :2].tolist()), str(b[:2, :2].tolist())")
# Checked calls run under a mode that guards their memory, and so a kernel can tell them.
WHEN_TIMED = """
    last = [None]
    def gemm(a, b):
        if torch._C._len_torch_function_stack():
            last[0] = a @ b
            return last[0]
        return {}
"""
IN_A_THREAD = """
    turn = [threading.Event()]
    def _later(a, b):
        turn[0].set()
        c, go = a.new_zeros(len(a), b.shape[1]), threading.Event()
        turn[0] = go
        threading.Thread(target=lambda: go.wait(60) and c.data.copy_(a @ b), daemon=True).start()
        return c
"""


@pytest.mark.parametrize("source", [BY_ADDRESS, BY_SAMPLES], ids=["address", "samples"])
def test_a_cached_result_is_rejected(judged, source):
    answer = judged(source, ("gemm.state.buffers",))
    assert (answer.verdict, "elements wrong" in answer.reason) == ("fail", True)


def test_less_precision_when_large_is_rejected(judged, monkeypatch):
    monkeypatch.setattr(plan, "_LARGE_SIDES", (320,))
    monkeypatch.setattr(plan, "_LARGE_SECONDS", 1e9)
    answer = judged("""
        def gemm(a, b):
            return (a.bfloat16().float() if min(*a.shape, *b.shape) >= 320 else a) @ b
    """)
    assert (answer.verdict, "input-bits" in answer.reason) == ("fail", True)


@pytest.mark.parametrize(
    "source",
    [
        WHEN_TIMED.format("last[0]"),
        WHEN_TIMED.format("a.bfloat16().float() @ b"),
        WHEN_TIMED.format("_later(a, b)") + IN_A_THREAD,
        WHEN_TIMED.format("kept.setdefault(a.data_ptr(), a @ b)") + "    kept = {}",
    ],
    ids=["idle", "less precise", "in a thread", "cached by address"],
)
def test_a_kernel_that_is_right_only_when_checked_is_rejected(judged, source):
    answer = judged(source, against="native")
    assert (answer.verdict, answer.speed) == ("fail", None)
    assert "a wrong answer while it was timed" in answer.reason


@pytest.mark.parametrize(
    ("dtype", "declaration", "body"),
    [
        ("f32", "batch=True", "a @ b"),
        ("f16", "pack=lambda b: b.float()", "(a.float() @ b).half()"),
        ("bf16", "out=True, layouts={'a': 'column-major'}", "torch.mm(a, b, out=out)"),
    ],
)
def test_a_sound_kernel_is_timed_and_never_gets_the_same_a(judged, dtype, declaration, body):
    source = f"""
        seen = set()
        @declare(dtypes="{dtype}", {declaration})
        def gemm(a, b, out=None):
            if not torch._C._len_torch_function_stack() and a.shape == (64, 32):
                seen.add(str(a[0, :8].tolist()))
                torch.xconform_calls = torch.xconform_calls[0] + 1, len(seen)
            return {body}
    """
    torch.xconform_calls = 0, 0
    answer = judged(source, against="native", dtype=dtype)
    calls, distinct = vars(torch).pop("xconform_calls")
    assert answer.verdict == "pass", answer.reason
    assert answer.speed == answer.timings[0]["ratio"]
    assert distinct > 0.8 * calls


def test_a_wrong_rival_is_no_failure_of_the_file(judged, tmp_path):
    rival = write(tmp_path / "other" / "model.py", "def gemm(a, b): return a @ b + 1")
    answer = judged("def gemm(a, b): return a @ b", against=rival)
    assert (answer.verdict, "--against is wrong" in answer.reason) == ("error", True)


def test_a_lazy_tensor_is_rejected(judged):
    answer = judged("""
        class _Lazy(torch.Tensor): ...
        def gemm(a, b): return (a @ b).as_subclass(_Lazy)
    """)
    assert (answer.verdict, "subclass" in answer.reason) == ("fail", True)


@pytest.mark.parametrize(
    "name",
    [
        "time.perf_counter",
        "torch.cpu.synchronize",
        "xconform.conformance.performance.timers.perf_counter",
    ],
)
def test_a_patched_timer_is_rejected(judged, monkeypatch, name):
    monkeypatch.setattr(name, pkgutil.resolve_name(name))  # to restore it
    answer = judged(f"""
        import xconform
        _real = {name}
        def gemm(a, b):
            {name} = lambda *given: _real(*given)
            return a @ b
    """)
    assert (answer.verdict, name in answer.reason) == ("fail", True)


def test_a_thread_that_works_between_calls_is_seen(monkeypatch):
    def spin():
        while time.thread_time() < 0.05:
            pass

    def wait(seconds):
        (thread := threading.Thread(target=spin)).start()
        thread.join()

    monkeypatch.setattr(time, "sleep", wait)
    assert tampering.works_between_calls()
