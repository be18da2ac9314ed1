"""The paths meant for GPUs, without one: interpreted for their results, and compiled for Hopper."""

import os
import re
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
from xconform.kernels import DType, Problem, View
from xconform.kernels.dtypes import INPUTS
from xconform.kernels.operations import BlockScaled, Quantized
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


def call_of(problem):
    views = {}
    for name, x in problem.layouts.items():
        dtype = problem.dtype_of(name)
        buffer = torch.empty(x.offset + x.span, dtype=TORCH_DTYPES[dtype])
        views[name] = View(x.shape, x.strides, x.offset, buffer=buffer, dtype=dtype)
    return problem.call(views)


def launch_of(problem, shared_bytes=SHARED_BYTES):
    """None if it is left to the general kernel of its operation."""
    from xconform.devices.pytorch.triton import hopper

    if problem.operation != Problem.operation:
        return hopper.family(call_of(problem), CORES, shared_bytes)
    operands = next(operands_of(call_of(problem)))  # any others have the same layout
    return next(hopper.launches(operands, CORES, shared_bytes))


def pretend(monkeypatch, architecture):
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    monkeypatch.setattr(triton.runtime.driver.active, "get_current_target", lambda: target)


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
def test_tiles_fit_the_shared_memory(hopper, monkeypatch, dtype, size, shared_bytes):
    if shared_bytes < SHARED_BYTES:  # which no Hopper has
        monkeypatch.setattr("xconform.devices.pytorch.triton.hopper.has_gluon", lambda: False)
    launch_of(Problem.build(DType(dtype), {"size": size}), shared_bytes).run()
    assert 0 < hopper[-1].metadata.shared <= shared_bytes


DENSE = Problem.build(DType.BF16, {"size": (512, 512, 512)})
BLOCKS = BlockScaled.build(DType.E4M3_BLOCK, {"size": (2048, 2048, 128)})
INT4 = Quantized.build(DType.W4A16, {"size": (1, 256, 256), "group": 128})


@pytest.mark.parametrize("problem", [BLOCKS, INT4], ids=["block scales", "int4"])
def test_a_kernel_that_starts_early_waits_before_it_loads(hopper, problem):
    launch_of(problem).run()
    metadata, assembly = hopper[-1].metadata, hopper[-1].asm["ptx"]
    assert metadata.launch_pdl
    assert metadata.shared <= SHARED_BYTES
    assert "ld.global" not in assembly[: assembly.index("griddepcontrol.wait")]


def test_each_role_of_the_gluon_gemm_carries_its_count_from_tile_to_tile(hopper):
    """If the compiler drops one, the roles lose step with each other and the kernel hangs."""
    launch_of(BLOCKS).run()
    carried = re.findall(r"scf\.for .* iter_args.* -> \(i32\)", hopper[-1].asm["ttgir"])
    assert len(carried) == 4  # the loader's two loops, and the outer one of each group


@pytest.mark.parametrize(
    ("version", "architecture", "kernels"),
    [
        ("3.6.0", 90, ["gemm", "gemm", "int4"]),
        ("3.6.0", 100, ["fused", None, "int4"]),
        ("3.60.0", 90, ["fused", None, None]),
    ],
)
def test_gluon_is_used_only_where_it_works(hopper, monkeypatch, version, architecture, kernels):
    monkeypatch.setattr(triton, "__version__", version)
    pretend(monkeypatch, architecture)
    assert [x and x.kernel.__name__ for x in map(launch_of, (DENSE, BLOCKS, INT4))] == kernels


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
        launch_of(Problem.build(random.choice(INPUTS), recipe)).run()
    assert 20 < len(keys) <= 55
