"""The cuda plugin on doubles of AMD's GPUs. `make test-vendors` runs the whole suite on them."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from tests.plugins.outcomes import Run, double
from xconform.devices.cuda import CudaDevice
from xconform.kernels import Arithmetic, DType, Problem
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.dtypes import FNUZ


@pytest.fixture
def amd(monkeypatch):
    """Gives the plugin with the facts of an architecture, and no device behind it."""

    def make(gfx):
        chip = SimpleNamespace(name=gfx, gcnArchName=f"{gfx}:xnack-", is_integrated=False)
        monkeypatch.setattr(torch.version, "hip", "7.1.0")
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: chip)
        device = object.__new__(CudaDevice)
        device.index, device.module = 0, torch.cuda
        device.facts = device.read_facts()
        return device

    return make


@pytest.mark.parametrize(
    ("gfx", "taken"), [("gfx90a", ""), ("gfx942", "tf32 e4m3fnuz e5m2fnuz"), ("gfx950", "tf32")]
)
def test_only_an_architecture_that_has_them_is_asked_about_tf32_and_fnuz(amd, gfx, taken):
    native, recipe = amd(gfx).native, {"size": (32, 32, 32), "b": COLUMN}
    rare = [DType.TF32, *FNUZ]
    assert [d for d in rare if not native.refuses(Problem.build(d, recipe))] == taken.split()


def test_the_arithmetic_of_the_units_is_declared_for_every_kernel(amd):
    for kernel in amd("gfx1100").kernels():
        assert not kernel.arithmetic(DType.BF16).exact_sums
        # Inductor may take an epilogue out of the library's call, and so round twice.
        standard = replace(Arithmetic.standard(DType.F32), rounds_once=kernel.name != "inductor")
        assert kernel.arithmetic(DType.F32) == standard
    assert not any(kernel.arithmetic(DType.F16).subnormals for kernel in amd("gfx90a").kernels())
    assert amd("gfx1201").arithmetic(DType.F16) == Arithmetic.standard(DType.F16)
    assert not amd("gfx950").native.arithmetic(DType.TF32).nonfinite


def test_a_kernel_that_cannot_start_is_red_only_if_it_is_named(tmp_path):
    device, env = double("gfx942")
    words = (device, "-n0", "--dtype=f16,e4m3fnuz", "-k", "test_plain or test_scales")
    run = Run(tmp_path, *words, env=env)
    assert run.done.returncode == 0, run.done.stdout
    assert run.cases["gemm.epilogue.scales/cuda/native/e4m3fnuz"]["status"] == "pass"
    assert run.cases["gemm.plain/cuda/triton/f16"]["status"] == "unsupported"
    named = Run(tmp_path, *words, "--kernel=triton", env=env).done
    assert named.returncode == 1
    assert "kernel triton was asked for and is unsupported: Triton" in named.stdout
