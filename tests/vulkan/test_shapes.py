"""The coopmat shader on shapes that no software driver has, through any_shape.glsl."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.vulkan.drivers import tool
from tests.vulkan.products import assert_exact
from xconform.devices.vulkan import gemm
from xconform.devices.vulkan.capabilities import MatrixShape
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.reference.glsl.build import SOURCES

STAND_INS = {
    r"(#define (LEFT|RIGHT|SUMS) .*\n)+": '#include "any_shape.glsl"\n',
    r"coopMatLoad\(left(.*);": r"LOAD_LEFT(left\1",
    r"coopMatLoad\(right(.*);": r"LOAD_RIGHT(right\1",
    "coopMatStore": "STORE",
    "coopMatMulAdd": "multiply_add",
    r"SUMS\(0\)": "zeros()",
}


@pytest.fixture
def any_shape(request, tmp_path, monkeypatch):
    shape, source = MatrixShape(*request.param), (SOURCES / "coopmat.comp").read_text()
    for pattern, stand_in in STAND_INS.items():
        source = re.sub(pattern, stand_in, source)
    (tmp_path / "coopmat.comp").write_text(source)
    shutil.copytree(gemm.SPIRV, tmp_path, dirs_exist_ok=True)
    options = ["-V", "--target-env", "vulkan1.2", f"-D{shape.dtype.upper()}"]
    options += [f"-I{SOURCES}", f"-I{Path(__file__).parent}", "-o", f"coopmat_{shape.dtype}.spv"]
    subprocess.run([tool("bin/glslang"), *options, "coopmat.comp"], cwd=tmp_path, check=True)
    monkeypatch.setattr(gemm, "SPIRV", tmp_path)
    return shape


@pytest.mark.parametrize(
    "any_shape", [(4, 16, 16, DType.I8), (4, 8, 8, DType.F16)], indirect=True, ids=["i8", "f16"]
)
def test_malis_shapes_are_right_in_every_layout(device, any_shape):
    kernel = device.kernels()[1]
    kernel.can = replace(kernel.can, shapes=(any_shape,))
    for recipe in (
        {"size": (24, 48, 32)},
        {"size": (24, 48, 32), "a": COLUMN},
        {"size": (8, 48, 32), "a": COLUMN},
        {"size": (21, 35, 19), "a": COLUMN, "bias": "full", "beta": 2.0},
    ):
        assert_exact(device, kernel, Problem.build(any_shape.dtype, recipe))
