"""The plugin on the real ExecuTorch."""

import subprocess

import numpy as np
import pytest

from tests.plugins.outcomes import Run, environment
from tests.running import ROOT, make_case, run_case
from tests.runtimes.checks import caught
from xconform.devices import registry
from xconform.devices.runtimes.alone import executorch as alone
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import COLUMN

# The delegate is given a copy of each weight that lacks its last row.
LOSES_A_ROW = """
from executorch.backends.xnnpack.operators import node_visitor

def get_param_tensor(program, node, real=node_visitor.get_param_tensor):
    if (weight := real(program, node)) is not None and weight.ndim == 2:
        weight = weight.detach().clone()
        weight[-1] = 0
    return weight

node_visitor.get_param_tensor = get_param_tensor
"""


@pytest.fixture(scope="module")
def device():
    return registry.open_device("executorch")


def kernel(device, name):
    return next(one for one in device.kernels() if one.name == name)


def test_a_planted_fault_is_caught_and_repeated_by_the_runtime_alone(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LOSES_A_ROW)
    words = ("--device=executorch", "-n0", "--case=gemm.plain/executorch/xnnpack-constant/f32")
    finding, said = caught(tmp_path, *words, sound=environment(), faulty=environment(tmp_path))
    assert (finding["effect"], "elements wrong" in said) == ("wrong answer", True)


def test_what_the_partitioner_leaves_is_no_pass_of_the_delegate(device):
    """XNNPACK takes no mm of two inputs, and the portable kernel would get it right."""
    xnnpack = type(kernel(device, "xnnpack"))("xnnpack")
    xnnpack.only_bmm = False
    record = run_case("gemm.plain", device, "f32", xnnpack)
    assert record.status == "unsupported"
    assert "leaves aten.mm.default to the portable kernels" in record.message


def test_a_layer_with_constant_weights_and_a_bias_is_right(device):
    case = make_case("gemm.plain", device, "f32", kernel(device, "xnnpack-constant"))
    assert case.attempt(case.fit.problem({"size": (5, 7, 9), "b": COLUMN, "bias": "row"}))


def test_vulkan_runs_just_where_the_build_has_it(device):
    record = run_case("gemm.plain", device, "f32", kernel(device, "vulkan"))
    assert record.status == ("pass" if alone.has("vulkan") else "unsupported")
    assert alone.has("vulkan") or "this build of ExecuTorch has no VulkanBackend" in record.message


@pytest.mark.parametrize(
    ("name", "dtype", "recipe"),
    [
        ("vulkan", DType.F32, {}),
        ("vulkan", DType.F32, {"bias": "row", "alpha": 2.0}),
        ("vulkan-constant", DType.F32, {"b": COLUMN, "bias": "row"}),
        ("vulkan", DType.F16, {"batch": ((2,), (2,))}),
    ],
    ids=["mm", "addmm", "linear", "bmm"],
)
def test_the_vulkan_partitioner_takes_each_operator(device, name, dtype, recipe):
    problem = Problem.build(dtype, {"size": (5, 7, 9), **recipe})
    layouts = {name: x for name, x in problem.layouts.items() if name != "out"}
    arrays = {name: x.over(np.ones(x.span, dtype.numpy)) for name, x in layouts.items()}
    program, _ = alone.program(**kernel(device, name).options(problem), **arrays)
    assert b"VulkanBackend" in program


@pytest.mark.parametrize(("q", "groups"), [(np.uint8, 2), (np.int8, 1)])
def test_the_vulkan_partitioner_takes_integer_weights(q, groups):
    weights = {"q": np.ones((8, 64 // groups), q), "scales": np.ones((groups, 8), np.float32)}
    program, _ = alone.program("vulkan", "linear", True, {}, np.ones((8, 64), "f4"), **weights)
    assert b"VulkanBackend" in program


def test_the_vulkan_partitioner_leaves_bf16():
    with pytest.raises(alone.NotDelegated):
        alone.any_size("vulkan", "mm", "bfloat16", 0)


def test_the_build_script_wants_the_source(tmp_path):
    script = ROOT / "examples" / "executorch_vulkan.sh"
    done = subprocess.run([script, tmp_path], capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (4, 1)
    assert "no source of the Vulkan delegate" in done.stderr


def test_int4_is_timed_though_each_layer_is_exported(tmp_path):
    case = "performance.layers.quantized/executorch/xnnpack-constant/w4a16"
    run = Run(tmp_path, "--device=executorch", "-n0", f"--case={case}", env=environment())
    assert {point["layer"] for point in run.cases[case]["series"]["layers"]} == {
        "decode",
        "prefill",
    }
