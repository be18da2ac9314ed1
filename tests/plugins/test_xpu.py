"""The xpu plugin on the real Python of torch.xpu, over doubles of its C++."""

import inspect
from pathlib import Path

import pytest
import torch
import torchgen

from tests.plugins.outcomes import Run, double, python
from xconform.conformance.catalogue import catalogue
from xconform.devices.pytorch.dispatch import missing_operator
from xconform.kernels import DType, Layout, Problem

DEVICE, ENV = double("xpu")

pytestmark = pytest.mark.skipif(torch.xpu._is_compiled(), reason="this torch has the real thing")


@pytest.fixture(scope="module")
def survey():
    return python("-m", "tests.plugins.xpu_survey", env=ENV)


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


def test_scaled_groups_run_where_torch_has_their_kernel(tmp_path):
    case = "gemm.grouped.options/xpu/native/e4m3"
    run = Run(tmp_path, DEVICE, "-n0", "--kernel=native", f"--case={case}", env=ENV)
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    has_it = "_scaled_grouped_mm_xpu_v2" in table.read_text("utf-8")
    assert run.cases[case]["status"] == ("pass" if has_it else "unsupported")


def test_one_row_is_not_given_scales_that_the_operator_would_misread(survey):
    assert survey["rows with blocks of 1x128"] == [2]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Every stream requirement but those of grouped products, and a part of each other chapter."""
    some = {
        "gemm.combined": "f32 bf16 i8 e4m3",
        "gemm.plain": "f64 tf32 f16 e5m2",
        "gemm.errors": "f32",
        "gemm.quantized.options": "w8a8",
        "tolerance.probe.input-bits": "f32 tf32",
        "performance.throughput": "f32",
    }
    cases = [f"{name}/xpu/native/{d}" for name, dtypes in some.items() for d in dtypes.split()]
    for name, found in catalogue().items():
        wanted = name.startswith(("stream.", "footprint.")) and not name.endswith(".grouped")
        if wanted and found.level == "quick" and not name.startswith("stream.kernel.graph."):
            dtype = DType.F32 if DType.F32 in found.dtypes else found.dtypes[0]
            ends = {"device": "", "kernel": "/native", "dtype": f"/native/{dtype}"}
            cases.append(f"{name}/xpu{ends[found.per]}")
    words = (DEVICE, "-n0", "--kernel=native", f"--case={','.join(cases)}")
    return Run(tmp_path_factory.mktemp("xpu"), *words, env=ENV)


def test_every_chapter_runs_through_the_plugin(run):
    assert [fault for fault in run.faults() if not fault.startswith("performance.")] == []
    assert {name.partition(".")[0] for name in run.passed()} >= {"gemm", "stream", "footprint"}
    assert run.cases["performance.throughput/xpu/native/f32"]["series"]["throughput"]
    assert {"stream.pool", "stream.identity.default", "gemm.quantized.options"} <= run.passed()
    for name in ("stream.priority", "stream.identity.handle-round-trip"):
        assert run.cases[f"{name}/xpu"]["status"] != "unsupported"
    assert run.devices[0]["stand_in"]
    # Timing events get a verdict, although they serialize streams.
    assert {f"stream.event.{name}" for name in ("query", "orders", "elapsed")} <= run.passed()
    # tf32 is on only when asked for.
    probes = [
        run.cases[f"tolerance.probe.input-bits/xpu/native/{dtype}"] for dtype in ("f32", "tf32")
    ]
    assert [case["measurements"]["input bits"] for case in probes] == [24, 11]
