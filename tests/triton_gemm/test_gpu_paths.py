"""The paths meant for GPUs, without one: interpreted for their results, and compiled for Hopper."""

import os
import subprocess
import sys
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
import torch

from xconform.conformance.engine.plan.sizes import CLASSES, side
from xconform.devices.pytorch.tensors import TORCH_DTYPES
from xconform.devices.pytorch.triton.operands import operands_of
from xconform.kernels import Call, DType, Problem, View
from xconform.kernels.dtypes import INPUTS
from xconform.kernels.operations.dense import AXES

triton = pytest.importorskip("triton")
CORES, SHARED_BYTES = 132, 232448  # an H100's


@pytest.fixture
def hopper(monkeypatch):
    """Launches only compile. Gives the binaries."""
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: "pretend",
        get_current_stream=lambda device: 0,
    )
    run, binaries = triton.JITFunction.run, []

    def compile_only(kernel, *arguments, warmup, **options):
        binaries.append(run(kernel, *arguments, warmup=True, **options))

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    return binaries


def launch(problem, shared_bytes=SHARED_BYTES):
    from xconform.devices.pytorch.triton import hopper
    from xconform.devices.pytorch.triton.launch import portable

    views = {}
    for name, x in problem.layouts.items():
        dtype = problem.dtype_of(name)
        buffer = torch.empty(x.offset + x.span, dtype=TORCH_DTYPES[dtype])
        views[name] = View(x.shape, x.strides, x.offset, buffer=buffer, dtype=dtype)
    for operands in operands_of(Call(problem, **views)):
        (hopper.dense if hopper.suits(operands) else portable)(operands, CORES, shared_bytes).run()


def test_their_results_are_exact():
    script = Path(__file__).with_name("gpu_paths.py")
    subprocess.run([sys.executable, script], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.mark.parametrize("shared_bytes", [SHARED_BYTES, 101376])
@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        ("bf16", (2048, 2048, 64)),
        ("bf16", (512, 512, 512)),
        ("bf16", (513, 513, 513)),
        ("e4m3", (512, 512, 512)),
        ("f64", (512, 512, 512)),
        ("i8", (5, 5, 5)),
    ],
)
def test_tiles_fit_the_shared_memory(hopper, dtype, size, shared_bytes):
    launch(Problem.build(DType(dtype), {"size": size}), shared_bytes)
    assert 0 < hopper[-1].metadata.shared <= shared_bytes


def test_any_number_of_layouts_needs_few_binaries(hopper, monkeypatch):
    keys = set()

    def count(kernel, key, *arguments):
        keys.add((kernel.fn.__name__, key))

    monkeypatch.setattr(triton.JITFunction, "_do_compile", count)
    random = Random(0)
    for turn in range(1500):
        recipe = {axis: random.choice(AXES[axis]) for axis in AXES if random.random() < 0.2}
        classes = CLASSES[:4] if turn % 5 else CLASSES[4:6]
        recipe["size"] = tuple(side(random, *random.choice(classes), turn % 2) for _ in "MNK")
        if turn % 5 == 0:
            recipe["batch"] = random.choice((((), ()), ((2,), (2,))))
        launch(Problem.build(random.choice(INPUTS), recipe))
    assert 20 < len(keys) <= 55
