"""`xconform doctor`. This file is also the plugin of the devices that it examines."""

import os
import time
from dataclasses import replace

import numpy as np
import pytest

from tests.doubles import NumpyDevice, NumpyKernel, cut
from tests.plugins.rdna3 import wmma
from xconform.conformance import doctor
from xconform.conformance.cli import main
from xconform.kernels import Arithmetic, DType, Pace


class Tf32(NumpyKernel):
    def multiply(self, call, a, b):
        return cut(a, 11) @ cut(b, 11)


class Flushing(NumpyKernel):
    def load(self, call, name):
        values = super().load(call, name)
        return values * (np.abs(values) >= call.problem.dtype.smallest_normal)


class Twice(NumpyKernel):
    def multiply(self, call, a, b):
        return (a @ b).astype(call.problem.out_dtype.numpy).astype(a.dtype)


class Rdna3(NumpyKernel):
    def multiply(self, call, a, b):
        return wmma(a, b)


class Coarse(NumpyKernel):
    def multiply(self, call, a, b):
        return cut(a, 8) @ cut(b, 8)


class Picky(NumpyKernel):
    def refuses(self, problem):
        if problem.dtype is DType.F16:
            return "the library in /home/alice/sdk/lib/blas.so is too old"
        return "no batches" if problem.batch else None


class Dying(NumpyKernel):
    def launch(self, call, stream=None):
        os.write(2, b"/home/alice/driver.c: ring buffer overrun\n")
        os._exit(3)


class Hanging(NumpyKernel):
    def launch(self, call, stream=None):
        time.sleep(600)


class Device(NumpyDevice):
    def kernels(self):
        return KERNELS


KERNELS = [kind() for kind in (Tf32, Flushing, Twice, Rdna3, Coarse, Picky, Dying, Hanging)]
for each in KERNELS:
    each.name, each.pace = type(each).__name__.lower(), lambda dtype: Pace(gflops=0.6)


@pytest.fixture
def examine(capfd):
    def examine(*options):
        status = main(["doctor", f"--device={__file__}:Device", *options])
        return status, " ".join("".join(capfd.readouterr()).split())

    return examine


def test_it_says_what_runs_and_why_not_the_rest(examine):
    status, told = examine("--kernel=picky", "--dtype=f32,fp16")
    assert status == 0, told
    assert "picky runs in f32 " in told
    assert "input bits 24/24" in told
    assert "f32: not taken: no batches" in told
    assert "f16: does not run: the library in .../blas.so is too old" in told
    assert "streams do not run" in told


@pytest.mark.parametrize(
    ("kernel", "dtype", "row", "changes"),
    [
        ("flushing", DType.F32, "subnormals yes/no", {"subnormals": False}),
        ("twice", DType.BF16, "rounds once yes/no", {"rounds_once": False}),
        ("rdna3", DType.F16, "exact sums yes/no", {"exact_sums": False, "accumulator_bits": 22}),
    ],
)
@pytest.mark.slow
def test_it_prints_the_declaration_that_fits(examine, kernel, dtype, row, changes):
    status, told = examine(f"--kernel={kernel}", f"--dtype={dtype}")
    assert status == 1
    assert row in told
    code = told.partition("this declaration fits: ")[2].partition(" RED")[0]
    assert eval(code) == replace(Arithmetic.standard(dtype), **changes)


@pytest.mark.slow
def test_it_offers_no_declaration_under_the_floor(examine):
    status, told = examine("--kernel=coarse", "--dtype=f32")
    assert status == 1
    assert "input bits 24/8" in told
    assert "No declaration at or above the floor" in told


@pytest.mark.slow
def test_a_function_is_told_what_to_declare(tmp_path, capfd):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "def cut(x): return (x.view(torch.int32) & -8192).view(torch.float32)\n"
        "def gemm(a, b): return cut(a) @ cut(b)\n"
    )
    assert main(["doctor", f"--kernel={tmp_path}/mine.py:gemm", "--dtype=f32"]) == 1
    told = capfd.readouterr().out
    assert "24/11" in told
    assert "@declare(arithmetic={'f32': {'input_bits': 11}})" in told
    assert str(tmp_path) not in told


@pytest.mark.parametrize(("slip", "status", "says"), [(0, 0, "GREEN"), (1, 1, "w8a16: FAIL")])
@pytest.mark.slow
def test_a_kernel_with_no_dense_product_is_tried_on_its_own(tmp_path, capfd, slip, status, says):
    (tmp_path / "mine.py").write_text(
        "from xconform.kernels import declare\n"
        "@declare(dtypes='w8a16', group=0)\n"
        f"def int8(x, q, s): return (x.float() @ q.T.float() * s.float() + {slip}).to(x.dtype)\n"
    )
    assert main(["doctor", f"--kernel={tmp_path}/mine.py:int8", "--dtype=w8a16"]) == status
    told = capfd.readouterr().out
    assert "w8a16: runs quantized products" in told
    assert says in told


def test_the_other_operations_are_listed(capfd):
    assert main(["doctor", "--kernel=native", "--dtype=c64,mxfp8"]) == 0
    told = capfd.readouterr().out
    assert "c64: runs complex products" in told
    assert "mxfp8: no block-scaled products: the library declines every problem" in told
    assert "lists none of these products: routed" in told


def test_what_there_is_no_time_for_is_not_called_measured(examine, monkeypatch):
    monkeypatch.setattr(doctor, "SECONDS", -1)
    _, told = examine("--kernel=picky", "--dtype=bf16,f32")
    assert "declared/measured bf16 input bits" in told, "the first is always probed"
    assert "f32: runs, but there was no time to probe it" in told


def test_a_run_of_nothing_is_red(examine):
    status, told = examine("--kernel=picky", "--dtype=f16")
    assert (status, told.endswith("RED: nothing ran")) == (1, True)


def test_a_crash_is_told_with_its_problem_and_last_words(examine):
    status, told = examine("--kernel=dying", "--dtype=f32")
    assert status == 1
    assert "died with status 3, at: gemm.plain/double/dying/f32 f32 64x128x96" in told
    assert told.endswith(" .../driver.c: ring buffer overrun")


def test_a_hang_is_ended(examine, monkeypatch):
    monkeypatch.setattr(doctor, "PATIENCE", 1)
    status, told = examine("--kernel=hanging", "--dtype=f32")
    assert (status, "RED: no answer in 1 s" in told) == (1, True)


@pytest.mark.parametrize(
    ("option", "says"),
    [
        ("--dtype=f31", "f31"),
        ("--kernel=cublas", "unknown kernel 'cublas'; choose from tf32"),
        ("--device=all", "one device"),
        ("--device=/home/alice/none.py:Device", "none.py"),
    ],
)
def test_bad_input_gets_one_line(capfd, option, says):
    assert main(["doctor", f"--device={__file__}:Device", option]) == 4
    out, error = capfd.readouterr()
    assert (out, error.count("\n"), "alice" in error) == ("", 1, False)
    assert says in error


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (r"at C:\Users\Alice\venv\torch.dll.", "at .../torch.dll."),
        (r"'C:\\Users\\Alice\\torch.dll'", "'.../torch.dll'"),
        ("in '/scratch/alice/a.py' and ~/work/b.py", "in '.../a.py' and .../b.py"),
        ("https://example.org/a/b gemm.plain/cpu/native 24/24", None),
    ],
)
def test_no_folder_is_left_in_the_report(text, left):
    assert doctor.anonymous(text) == (left or text)
