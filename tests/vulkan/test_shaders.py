import subprocess
import sys

import numpy as np
import pytest

from tests.running import ROOT
from tests.vulkan.drivers import tool
from tests.vulkan.products import assert_exact
from xconform.conformance.engine.run.staging import Staged
from xconform.devices.vulkan.pipelines import SPIRV, Pipelines, with_float_controls
from xconform.kernels import DType, Problem


def test_the_shipped_spirv_is_what_the_sources_compile_to(tmp_path):
    command = [
        sys.executable,
        ROOT / "kernels/reference/glsl/build.py",
        tool("bin/glslang"),
        tmp_path,
    ]
    subprocess.run(command, check=True)
    built, shipped = ({f.name: f.read_bytes() for f in d.iterdir()} for d in (tmp_path, SPIRV))
    stale = [name for name in built | shipped if built.get(name) != shipped.get(name)]
    assert built
    assert not stale, "run kernels/reference/glsl/build.py"


@pytest.mark.parametrize("shader", ["tiled_f32", "coopmat2_f16", "coopmat2_bf16"])
def test_float_controls_make_a_valid_module(tmp_path, shader):
    controls = ("DenormPreserve", "SignedZeroInfNanPreserve", "RoundingModeRTE")
    code = (SPIRV / f"{shader}.spv").read_bytes()
    module = tmp_path / "module.spv"
    module.write_bytes(with_float_controls(code, [f"{name}Float32" for name in controls]))
    subprocess.run([tool("bin/spirv-val"), "--target-env", "vulkan1.3", module], check=True)
    listing = subprocess.check_output([tool("bin/spirv-dis"), module], text=True)
    assert [name for name in controls if f" {name} 32\n" not in listing] == []


@pytest.mark.parametrize("number", [0, 1], ids=["tiled", "coopmat"])
def test_a_shader_asks_for_the_float_controls_of_every_width(device, monkeypatch, number):
    asked, get = [], Pipelines.get
    monkeypatch.setattr(Pipelines, "get", lambda self, one: asked.append(one) or get(self, one))
    assert_exact(device, device.kernels()[number], Problem.build(DType.F16, {"size": (8, 8, 8)}))
    assert "SignedZeroInfNanPreserveFloat16" in device.capabilities.float_controls
    assert [set(one.float_controls) for one in asked] == [device.capabilities.float_controls]


@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16])
def test_every_narrow_value_is_read_and_rounded_as_numpy_does(device, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype.numpy).astype(np.float32)[:, None]
    factors = np.array([[1, 1.5, -1.25, 2**-10, 3 * 2**-12]], np.float32)
    with np.errstate(all="ignore"):
        if dtype is DType.BF16:  # lavapipe flushes what is subnormal in f32
            every[np.abs(every) < 2.0**-110] = 0
        problem = Problem.build(dtype, {"size": (every.size, factors.size, 1)})
        got = Staged(device, problem, {"a": every, "b": factors}).run(device.kernels()[0])
        expected = (every * factors).astype(dtype.numpy)
        np.testing.assert_array_equal(got.astype(np.float32), expected.astype(np.float32))
