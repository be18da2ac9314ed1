"""The choice of path follows from capability alone."""

from dataclasses import replace

import pytest

from tests.vulkan.recording import recorded
from xconform.devices.vulkan.capabilities import MatrixShape
from xconform.devices.vulkan.gemm import Coopmat, Coopmat2, Tiled
from xconform.devices.vulkan.tiling import (
    matrix_refusals,
    matrix_tilings,
    plain_tilings,
    workgroup_refusals,
)
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import COLUMN, STEPPED

ABLE = ["radeon-8060s", "h200", "lavapipe-26", "mali-panvk"]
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
def test_small_products_use_every_shape_that_the_driver_lists(name):
    can = recorded(name)
    kernel = Coopmat(can, None, None, None)
    tiles = {
        kernel.tiling(Problem.build(shape.dtype, {"size": (9, 9, k)}))
        for shape in can.shapes
        for k in range(100)
    }
    assert {tile.shape for tile in tiles} == set(can.shapes)
    assert all(tile.fits(can, tile.shape.dtype) for tile in tiles)


def test_large_products_use_the_largest_shape():
    kernel = Coopmat(recorded("h200"), None, None, None)
    problems = (Problem.build(DType.F16, {"size": (129, 9, k)}) for k in range(100))
    assert {kernel.route(problem).name for problem in problems} == {"coopmat 16x16x16 f16"}


@pytest.mark.parametrize("kind", [Tiled, Coopmat, Coopmat2])
def test_the_tile_is_the_largest_that_keeps_the_cores_busy(kind):
    def rows(can, m, **recipe):
        problem = Problem.build(DType.F16, {"size": (m, 4096, 4096), **recipe})
        return kind(can, None, None, None).tiling(problem).rows

    can = recorded("h200")
    assert (rows(can, 4096), rows(can, 128)) == (128, 64)
    assert rows(can, 128, batch=((32,), (32,))) == rows(replace(can, cores=4), 128) == 128


@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16])
def test_workgroup_matrices_are_eligible_whatever_the_class_and_the_problem(dtype):
    for kind in ("integrated", "discrete", "software", "unknown"):
        can = replace(recorded("h200"), kind=kind)
        assert not any(workgroup_refusals(can, Problem.build(dtype, x)) for x in RECIPES)


@pytest.mark.parametrize(
    ("name", "changes", "dtype", "reason"),
    [
        ("radeon-8060s", {}, DType.F16, "the device lacks VK_NV_cooperative_matrix2"),
        ("h200", {}, DType.I8, "there is no shader for i8"),
        ("h200", {"workgroup_shapes": ()}, DType.F16, "no workgroup matrix of f16"),
        ("h200", {"longest_matrix_side": 8}, DType.F16, "no workgroup matrix of f16"),
        ("h200", {"reserved_shared_bytes": 49152}, DType.F16, "no workgroup matrix of f16"),
        ("h200", {"binding_bytes": 2**19 - 1}, DType.F16, "copy of A or B would not fit"),
    ],
)
def test_coopmat2_names_what_it_lacks(name, changes, dtype, reason):
    kernel = Coopmat2(replace(recorded(name), **changes), None, None, None)
    assert reason in kernel.refuses(Problem.build(dtype, {"size": (512, 512, 512), "b": COLUMN}))


def test_part_of_the_second_extension_is_not_enough(device):
    """lavapipe lists the extension, and has two of the four features."""
    assert device.kernels()[2].route(PLAIN).reasons[:2] == (
        "the device lacks cooperativeMatrixWorkgroupScope",
        "the device lacks cooperativeMatrixTensorAddressing",
    )


def test_a_shape_as_large_as_shared_memory_gets_a_tile():
    can = replace(recorded("radeon-8060s"), shared_bytes=16384)
    assert matrix_tilings(replace(can, shapes=(MatrixShape(64, 64, 16, DType.F16),)), DType.F16)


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
    assert "multiples of 8" in third


@pytest.mark.parametrize("dtype", [DType.F64, DType.F32, DType.I8])
def test_a_plain_tile_fits_the_least_that_vulkan_allows(dtype):
    can = replace(recorded("h200"), threads=128, shared_bytes=16384)
    for tile in plain_tilings(can, dtype):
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


def test_matrix_units_promise_no_subnormals_whatever_the_float_controls():
    can = recorded("h200")
    can = replace(can, float_controls=can.float_controls | {"DenormPreserveFloat32"})
    assert Tiled(can, None, None, None).arithmetic(DType.BF16).subnormals
    assert not Coopmat(can, None, None, None).arithmetic(DType.F16).subnormals
