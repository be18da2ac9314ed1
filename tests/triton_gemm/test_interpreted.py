"""The kernel `triton` on the cpu."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.running import run_case
from xconform.conformance.engine.run.staging import Staged
from xconform.devices.cpu import CpuDevice
from xconform.devices.pytorch.triton import kernel as torch_triton
from xconform.kernels import DType, Layout, Problem
from xconform.kernels.arrangement import COLUMN, Arrangement

triton = pytest.importorskip("triton")
SIZE = {"size": (130, 9, 140)}


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(torch_triton, "_compiled", set())  # other tests open stand-in GPUs
    device = CpuDevice()
    yield device
    device.close()


def assert_exact(device, problem):
    rng = np.random.default_rng(0)
    values = {name: rng.integers(1, 3, x.shape) for name, x in problem.layouts.items()}
    del values["out"]
    staged = Staged(device, problem, values)
    got = staged.run(torch_triton.InterpretedTriton(device))
    assert np.array_equal(got, staged.expected())


@pytest.mark.parametrize(
    ("dtype", "recipe"),
    [
        ("f64", {"bias": "Mx1", "alpha": 2.0**-200, "beta": 2.0**-199}),
        ("i8", {"bias": "full", "alpha": -3.0, "beta": 2.0, "out": COLUMN}),
        ("f16", {"batch": ((3,), ()), "bias": "full", "out_dtype": 1}),
        ("f32", {"batch": ((3,), ()), "bias": "row per batch", "a": Arrangement(step=2)}),
        ("e4m3", {"row scales": True, "out_dtype": 1, "out": COLUMN}),
    ],
)
def test_epilogues_and_layouts(device, dtype, recipe):
    assert_exact(device, Problem.build(DType(dtype), SIZE | recipe))


def test_more_batch_dimensions_than_the_kernel_has(device):
    layouts = {"a": (2, 1, 3, 4, 5), "b": (2, 1, 5, 6), "out": (2, 2, 3, 4, 6)}
    dense = {name: Layout.dense(*shape) for name, shape in layouts.items()}
    assert_exact(device, replace(Problem.build(DType.F32, SIZE), **dense, form="matmul"))


def test_it_leaves_triton_as_it_was(device):
    before = dict(vars(triton.language)), os.environ.get("TRITON_INTERPRET")
    assert_exact(device, Problem.build(DType.F32, SIZE))
    names = {name: getattr(triton.language, name) for name in before[0]}  # it may import submodules
    assert (names, os.environ.get("TRITON_INTERPRET")) == before


def test_it_is_unsupported_beside_a_gpu(device):
    torch_triton._compiled.add("a GPU's kernel")
    record = run_case("gemm.plain", device, kernel=torch_triton.InterpretedTriton(device))
    assert record.status == "unsupported"
    assert "beside a GPU" in record.message


def test_without_triton_it_says_how_to_get_it(device, monkeypatch):
    monkeypatch.setattr(torch_triton, "find_spec", lambda name: None)
    record = run_case("gemm.plain", device, kernel=torch_triton.InterpretedTriton(device))
    assert record.status == "unsupported"
    assert "pip install triton" in record.message


def test_listing_kernels_does_not_import_triton():
    script = (
        "import sys; from xconform.devices.cpu import CpuDevice; "
        "assert 'triton' in [kernel.name for kernel in CpuDevice().kernels()]; "
        "assert 'triton' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
