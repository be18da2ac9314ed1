"""torch's int8 linear layers on the CPU: oneDNN's operator in `native`, and a kernel an engine."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.running import make_case
from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.explain.script import standalone
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.judge.checking import check
from xconform.conformance.engine.plan.offers import offers
from xconform.conformance.engine.space.fitting import fit
from xconform.conformance.engine.space.line import Line
from xconform.devices.cpu import CpuDevice
from xconform.devices.pytorch.int8 import engine_kernels, onednn_saturates
from xconform.kernels import Arithmetic, DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG

ENGINES = [kernel.name for kernel in engine_kernels(None)]
KERNELS = ["native", *ENGINES] if torch.backends.mkldnn.is_available() else ENGINES
LAYER = "quantized w8a8 9x19x35 activations=f32 group=0 bias=row activation=relu"
STATIC = f"{LAYER} int8-result=yes activation-zero-points=yes"


@pytest.fixture(scope="module")
def cpu():
    device = CpuDevice()
    yield device
    device.close()


def case_of(cpu, name):
    kernel = next(one for one in cpu.kernels() if one.name == name)
    return make_case("gemm.quantized.sizes", cpu, "w8a8", kernel)


@pytest.mark.parametrize("name", KERNELS)
def test_each_kind_of_layer_is_right_and_leaves_the_engine_as_it_was(cpu, name):
    case, before = case_of(cpu, name), torch.backends.quantized.engine
    for text in (LAYER, f"{LAYER} values=normal", STATIC, f"{LAYER} int8-result=yes one-scale=yes"):
        check(case.subject, case.fit.adopt(Line.parse(text)))
    assert torch.backends.quantized.engine == before or f"quantized-{before}" not in ENGINES


@pytest.mark.parametrize("name", ENGINES)
def test_static_layers_are_drawn_beside_dynamic_ones(cpu, name):
    offered = offers(fit(case_of(cpu, name).kernel, DType.W8A8, Quantized))
    assert {"int8 result", "activation zero points", "one scale", "bias"} <= offered.keys()


def test_the_rows_of_a_quick_run_exist():
    assert all(kernel.sample.keys() <= catalogue().keys() for kernel in engine_kernels(None))


@pytest.mark.parametrize("zero_points", ["yes", "no"])
def test_no_pair_of_7_bit_activations_saturates(zero_points):
    problem = Line.parse(f"{LAYER} int8-result=yes activation-zero-points={zero_points}").product
    full = Arithmetic.standard(DType.W8A8)

    def largest(arithmetic):
        kinds, seeds = (problem.whole_numbers, problem.real_numbers), range(20)
        drawn = (kind(np.random.default_rng(x), arithmetic)["a"] for kind in kinds for x in seeds)
        return max(a.max() for a in drawn)

    assert largest(full) == 127
    assert largest(replace(full, full_activations=False)) <= 0


@pytest.mark.parametrize(("most", "saturates"), [("avx2", True), ("AVX512_CORE_VNNI", False)])
def test_onednn_gets_7_bits_where_its_vnni_is_turned_off(monkeypatch, most, saturates):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: True)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", most)
    assert onednn_saturates() is saturates


@pytest.mark.parametrize(
    ("name", "text", "space", "operator"),
    [
        ("native", STATIC, torch.ops.onednn, "qlinear_pointwise"),
        ("quantized-qnnpack", STATIC, torch.ops.quantized, "linear_relu"),
        ("quantized-fbgemm", LAYER, torch.ops.quantized, "linear_relu_dynamic"),
    ],
    ids=["pointwise", "static", "dynamic"],
)
def test_a_reproducer_needs_torch_alone(cpu, tmp_path, monkeypatch, name, text, space, operator):
    if name not in KERNELS:
        pytest.skip("this torch does not have it")
    case, sound, script = case_of(cpu, name), getattr(space, operator), tmp_path / "it.py"
    subject = replace(case.subject, spec=replace(case.spec, named=("cpu", name)))
    made = standalone(subject, Fault("", WRONG, line=case.fit.adopt(Line.parse(text))))
    script.write_text(made.text)
    np.savez(script.with_suffix(".npz"), **made.stored)
    assert "xconform" not in made.text
    monkeypatch.setattr(torch.backends.quantized, "engine", ENGINES[0].partition("-")[2])
    runpy.run_path(str(script))
    monkeypatch.setattr(space, operator, lambda *args, **options: sound(*args, **options).flip(0))
    with pytest.raises(AssertionError, match="elements wrong"):
        runpy.run_path(str(script))
