"""The choice of path follows from capability alone."""

from dataclasses import replace

import pytest

from tests.vulkan.recording import recorded
from xconform.devices.vulkan.capabilities import MatrixShape
from xconform.devices.vulkan.gemm import Coopmat, Tiled
from xconform.devices.vulkan.tiling import matrix_refusals, matrix_tiling, plain_tiling
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import COLUMN, STEPPED

ABLE = ["radeon-8060s", "h200", "lavapipe-26"]
PLAIN = Problem.build(DType.F16, {"size": (512, 512, 512)})
RECIPES = [
    {"size": (512, 512, 512)},
    {"size": (512, 512, 512), "batch": ((1,), ()), "call": "matmul"},
    {"size": (1, 7, 3), "a": COLUMN, "b": STEPPED[0], "a.offset": 1, "bias": "row"},
]


@pytest.mark.parametrize("name", ABLE)
@pytest.mark.parametrize("dtype", [DType.F16, DType.I8])
def test_able_hardware_is_eligible_whatever_its_class_and_the_problem(name, dtype):
    for kind in ("integrated", "discrete", "software", "unknown"):
        can = replace(recorded(name), kind=kind)
        assert [matrix_refusals(can, Problem.build(dtype, recipe)) for recipe in RECIPES] == [
            ()
        ] * 3


@pytest.mark.parametrize("name", ABLE)
def test_the_tile_is_made_of_the_devices_shapes_and_subgroups(name):
    can = recorded(name)
    tile = matrix_tiling(can, DType.F16)
    assert tile.shape in can.shapes
    assert tile.threads(can) % can.subgroup_size == 0
    assert tile.threads(can) <= can.threads


@pytest.mark.parametrize(
    ("name", "dtype", "reason"),
    [
        ("lavapipe-22", DType.F16, "the device lacks VK_KHR_cooperative_matrix"),
        ("lavapipe-26", DType.BF16, "the device has no cooperative matrix of bf16"),
        ("h200", DType.F32, "the device has no cooperative matrix of f32"),
    ],
)
def test_a_refusal_names_what_is_missing(name, dtype, reason):
    kernel, problem = Coopmat(recorded(name), None, None, None), Problem.build(dtype, RECIPES[0])
    assert kernel.refuses(problem).startswith(reason)
    assert not kernel.route(problem).fast


def test_every_reason_is_given():
    can = recorded("h200")
    can = replace(
        can,
        features=can.features - {"shaderFloat16", "vulkanMemoryModel"},
        shapes=(MatrixShape(4, 4, 4, DType.F16),),
    )
    first, second, third = matrix_refusals(can, PLAIN)
    assert first == "the device lacks shaderFloat16"
    assert second == "the device lacks vulkanMemoryModel"
    assert "multiple of 8" in third


@pytest.mark.parametrize("dtype", [DType.F64, DType.F32, DType.I8])
def test_a_plain_tile_fits_the_least_that_vulkan_allows(dtype):
    can = replace(recorded("h200"), threads=128, shared_bytes=16384)
    tile = plain_tiling(can, dtype)
    assert tile.threads(can) <= 128
    assert tile.shared_bytes(can, dtype) <= 16384


def test_only_what_the_device_guarantees_is_declared():
    bare, lavapipe = (
        Tiled(recorded(name), None, None, None) for name in ("radeon-8060s", "lavapipe-26")
    )
    assert bare.refuses(Problem.build(DType.F64, RECIPES[0])) == "the device lacks shaderFloat64"
    nothing, most = bare.arithmetic(DType.F32), lavapipe.arithmetic(DType.F32)
    assert (nothing.nearest, nothing.nonfinite, nothing.subnormals) == (False, False, False)
    assert (most.nearest, most.nonfinite, most.subnormals) == (True, True, False)
