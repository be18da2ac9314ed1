"""The matrix shaders on shapes that no software driver has, with the matrices emulated in GLSL."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.vulkan.drivers import tool
from tests.vulkan.products import assert_exact
from tests.vulkan.recording import recorded
from xconform.devices.vulkan import gemm, splitting
from xconform.devices.vulkan.capabilities import MatrixShape
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import COLUMN, STEPPED
from xconform.kernels.reference.glsl.build import SOURCES

ARITHMETIC = {
    "coopMatMulAdd": "multiply_add",
    r"SUMS\(0\)": "zeros()",
    r"scaled = (\S+) \* alpha": r"scaled = times(\1, alpha)",
}
STAND_INS = {
    "coopmat": {
        r"(#define (LEFT|RIGHT|SUMS) .*\n)+": '#include "any_shape.glsl"\n',
        r"coopMatLoad\(left(.*);": r"LOAD_LEFT(left\1",
        r"coopMatLoad\(right(.*);": r"LOAD_RIGHT(right\1",
        r"coopMatStore\(scaled": "STORE_RESULT(scaled",
        "coopMatStore": "STORE",
    },
    "coopmat2": {
        r"#extension GL_NV_.*\n": "",
        r"(#define (LEFT|RIGHT|SUMS|UNCHECKED|CHECKED) .*\n)+": '#include "any_workgroup.glsl"\n',
        r"coopMatLoadTensorNV(.*)\);": r"LOAD_TENSOR\1, false);",
        "coopMatLoadTensorNV": "LOAD_TENSOR",
        r"createTensorViewNV\(2, false, 1, 0\)": "true",
        "coopMatStoreTensorNV": "STORE_TENSOR",
        r"coopMatPerElementNV\(sums, sums, (\w+)(.*);": (
            r"EACH(e) sums.at[e] = \1(e / COLUMNS, e % COLUMNS, sums.at[e]\2;"
        ),
    },
}


@pytest.fixture
def emulate(tmp_path, monkeypatch):
    """A function that puts a build of a shader with stand-ins in the place of the shipped one."""

    def build(name, dtype):
        source = (SOURCES / f"{name}.comp").read_text()
        for pattern, stand_in in (STAND_INS[name] | ARITHMETIC).items():
            source = re.sub(pattern, stand_in, source)
        (tmp_path / "shader.comp").write_text(source)
        shutil.copytree(gemm.SPIRV, tmp_path, dirs_exist_ok=True)
        options = ["-V", "--target-env", "vulkan1.3", f"-D{dtype.upper()}"]
        options += [f"-I{SOURCES}", f"-I{Path(__file__).parent}", "-o", f"{name}_{dtype}.spv"]
        subprocess.run([tool("bin/glslang"), *options, "shader.comp"], cwd=tmp_path, check=True)
        monkeypatch.setattr(gemm, "SPIRV", tmp_path)

    return build


@pytest.mark.parametrize(
    "shape", [MatrixShape(4, 16, 16, DType.I8), MatrixShape(4, 8, 8, DType.F16)], ids=["i8", "f16"]
)
def test_malis_shapes_are_right_in_every_layout(device, emulate, shape):
    emulate("coopmat", shape.dtype)
    kernel = device.kernels()[1]
    kernel.can = replace(kernel.can, shapes=(shape,))
    for recipe in (
        {"size": (24, 48, 32)},
        {"size": (24, 48, 32), "a": COLUMN},
        {"size": (8, 48, 32), "a": COLUMN},
        {"size": (21, 35, 19), "a": COLUMN, "bias": "full", "beta": 2.0},
    ):
        assert_exact(device, kernel, Problem.build(shape.dtype, recipe))


def test_workgroup_matrices_are_right_in_every_layout_and_epilogue(device, emulate, monkeypatch):
    emulate("coopmat2", DType.F16)
    kernel, shapes = device.kernels()[2], (MatrixShape(8, 16, 8, DType.F16, threads=8),)
    kernel.can = replace(kernel.can, features=recorded("h200").features, workgroup_shapes=shapes)
    for recipe in (
        {"size": (24, 48, 152)},
        {"size": (21, 40, 150), "alpha": 2.0, "out_dtype": 1, "batch": ((2,), (2,))},
        {"size": (24, 35, 136), "a": COLUMN, "b": COLUMN, "bias": "full", "beta": 2.0},
        {"size": (21, 35, 19), "a": STEPPED[0], "b.offset": 1, "out": COLUMN},
        {"size": (24, 48, 0), "bias": "row"},
    ):
        assert_exact(device, kernel, Problem.build(DType.F16, recipe))
    plain = Problem.build(DType.F16, {"size": (24, 48, 136)})
    assert_exact(device, kernel, replace(plain, a=replace(plain.a, strides=(8, 1))))
    monkeypatch.setattr(splitting, "_turn_seconds", lambda *_: 0.03)  # which cuts K into slices
    assert_exact(device, kernel, plain)
