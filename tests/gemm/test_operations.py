"""Each operation's reference agrees with other code, and travels as a script or a recording."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.running import make_case, run_case
from xconform.conformance.engine import outcome
from xconform.conformance.engine.explain.script import standalone
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line
from xconform.devices.cpu import CpuDevice
from xconform.devices.torch_recorder import record_gemms
from xconform.kernels import recorded
from xconform.kernels.operations import FAMILIES
from xconform.kernels.operations.block_scaled import unswizzled


@pytest.fixture(scope="module")
def cpu():
    device = CpuDevice()
    yield device
    device.close()


@pytest.mark.parametrize(
    ("kernel", "name", "dtype"),
    [
        *(("triton", "block-scaled", dtype) for dtype in ("e4m3-block", "mxfp8", "mxfp4", "nvfp4")),
        *(("triton", "quantized", dtype) for dtype in ("w4a16", "w8a16")),
        ("native", "quantized", "w4a16"),
        *((kernel, "grouped", "f32") for kernel in ("triton", "native")),
        *(("native", name, "f32") for name in ("fused", "backward", "backward.grouped")),
        ("native", "complex", "c64"),
    ],
)
def test_a_real_kernel_agrees_with_the_reference(cpu, kernel, name, dtype):
    chosen = next(one for one in cpu.kernels() if one.name == kernel)
    for row in (f"gemm.{name}.options", f"tolerance.bound.{name}"):
        record = run_case(row, cpu, dtype, chosen, Settings(effort=0.3))
        assert record.status == "pass" or record.known, record.message


def test_swizzled_scales_lie_where_cublas_documents_them():
    line, block = np.ogrid[:256, :8]
    inside = line % 32 * 16 + line % 128 // 32 * 4 + block % 4
    place = (line // 128 * 2 + block // 4) * 512 + inside
    assert np.array_equal(unswizzled(np.arange(2048).reshape(256, 8)), place)


@pytest.mark.parametrize(
    ("operator", "name", "dtype", "recipe"),
    [
        ("torch._weight_int4pack_mm_for_cpu", "quantized", "w4a16", {"zero points": "added"}),
        ("torch._grouped_mm", "grouped", "f32", {"split": "short"}),
        ("torch._grouped_mm", "backward.grouped", "f32", {"gradient": "b"}),
        ("torch._addmm_activation", "fused", "f32", {"activation": "gelu"}),
        ("torch.addmm", "backward", "f16", {"gradient": "c", "autocast": True}),
        ("torch.mm", "complex", "c128", {"conjugate a": True, "conjugate out": True}),
    ],
)
def test_a_reproducer_needs_torch_alone(cpu, tmp_path, monkeypatch, operator, name, dtype, recipe):
    def test(case):
        case.attempt(case.fit.mix({"size": (32, 16, 64), **recipe}, {}))

    case, sound = make_case(f"gemm.{name}.sizes", cpu, dtype), eval(operator)
    spec = replace(
        case.spec, requirement=replace(case.requirement, test=test), named=("cpu", "native")
    )
    with monkeypatch.context() as patch:
        patch.setattr(operator, lambda *args, **options: sound(*args, **options).mul_(2))
        found = outcome.run_case(spec, case.settings)
        # Not through `write_reproducers`, whose new process would not have the patch.
        made, script = (
            standalone(found.case.subject, found.new[0].cause.minimal),
            tmp_path / "it.py",
        )
        script.write_text(made.text)
        np.savez(script.with_suffix(".npz"), **made.stored)
        with pytest.raises(AssertionError, match="elements wrong"):
            runpy.run_path(str(script))
    assert "xconform" not in script.read_text()
    runpy.run_path(str(script))


def test_a_models_own_products_are_recorded_and_checked(cpu, tmp_path):
    def empty(*shape, dtype=torch.bfloat16):
        return torch.empty(shape, dtype=dtype, device="meta")

    x, fp8, by = empty(24, 256), torch.float8_e4m3fn, F.ScalingType
    with record_gemms(file := tmp_path / "model.json"):
        torch._weight_int4pack_mm_for_cpu(x, empty(32, 128, dtype=torch.uint8), 64, empty(4, 32, 2))
        torch._weight_int8pack_mm(x, empty(48, 256, dtype=torch.int8), empty(48))
        torch._grouped_mm(x, empty(5, 64, 256).mT, empty(5, dtype=torch.int32))
        torch._addmm_activation(empty(8), x, empty(256, 8), use_gelu=True)
        empty(3, 4, dtype=torch.cfloat).conj() @ empty(4, 5, dtype=torch.cfloat)
        a, b = empty(24, 256, dtype=fp8), empty(128, 256, dtype=fp8).T
        scales = empty(2, 24, dtype=torch.float32).T, empty(1, 4, dtype=torch.float32).T
        F.scaled_mm(a, b, scales[0], by.BlockWise1x128, scales[1], by.BlockWise128x128)
    lines = tuple(Line(*pair) for pair in recorded.load(file))
    problems = [line.product for line in lines]
    others = [problem for problem in problems if type(problem) in FAMILIES]
    assert [(x.operation, x.dtype, x.size) for x in others] == [
        ("quantized", "w4a16", (24, 32, 256)),
        ("quantized", "w8a16", (24, 48, 256)),
        ("grouped", "bf16", (24, 64, 256)),
        ("fused", "bf16", (24, 8, 256)),
        ("complex", "c64", (3, 5, 4)),
        ("block-scaled", "e4m3-block", (24, 128, 256)),
    ]
    assert (others[0].group, len(others[2].ends), others[5].lines) == (64, 5, (1, 128))
    for problem in others[:5]:
        row, settings = f"gemm.{problem.operation}.recorded", Settings(recorded=lines)
        record = run_case(row, cpu, problem.dtype, settings=settings)
        assert (record.status, record.problems) == ("pass", 1)
