"""The xpu plugin on the real Python of torch.xpu, over doubles of its C++."""

import inspect

import pytest
import torch

from tests.plugins.outcomes import Run, environment, python
from tests.running import ROOT
from xconform.devices.torch_dispatch import missing_operator
from xconform.kernels import DType, Layout, Problem

DEVICE = f"--device={ROOT / 'tests' / 'plugins' / 'xpu_double.py'}:XpuDevice"
MODULE = "tests.plugins.xpu_survey"


@pytest.fixture(scope="module")
def survey():
    return python("-m", MODULE, env=environment())


def test_facts_come_from_the_properties(survey):
    facts = survey["first"]
    assert (facts["cores"], facts["details"]["execution units"]) == (4, "32")
    assert facts["matrix_units"] == ["f16", "bf16", "i8", "tf32"]
    assert facts["dtypes"] == ["f64", "f32", "tf32", "f16", "bf16", "i8", "e4m3", "e5m2"]
    assert facts["stand_in"]


def test_a_small_gpu_is_not_given_what_it_lacks(survey):
    facts = survey["second"]
    assert facts["kind"] != "discrete"
    assert facts["matrix_units"] == []
    assert facts["dtypes"] == ["f32", "f16", "bf16", "i8", "e4m3", "e5m2"]


def test_the_switch_for_a_cpu_fallback_is_refused(survey):
    assert survey["with fallback"].startswith("unset PYTORCH_ENABLE_XPU_FALLBACK")


def test_an_operator_that_the_fallback_registers_is_refused(monkeypatch):
    dump = "XPU: registered at /torch-xpu-ops/XPUFallback.cpp:172 :: (none) [ boxed ]"
    monkeypatch.setattr(torch._C, "_dispatch_dump", lambda operator: dump)
    problem = Problem(DType.E4M3, DType.BF16, *[Layout.dense(16, 16)] * 3)
    assert "no _scaled_mm.out of its own" in missing_operator("xpu", problem)


def test_graphs_are_called_as_torch_declares():
    inspect.signature(torch.xpu.graph).bind("graph", stream="stream")
    inspect.signature(torch.xpu.XPUGraph.replay).bind("graph")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Every chapter. Timings are taken once, for one shape."""
    words = ("--kernel=native", "--dtype=f32", "-m", "not performance")
    return Run(tmp_path_factory.mktemp("xpu"), DEVICE, "-n0", *words, env=environment())
