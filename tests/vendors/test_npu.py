"""The npu plugin on the real torch-npu and triton-ascend, over the stand-in for CANN."""

import sys
from pathlib import Path

import pytest

from tests.plugins.outcomes import ANY_SPEED, FORWARD, NO_SWEEP, Run, environment, python
from tests.running import xconform
from xconform.conformance.catalogue import catalogue

HOME = Path(sys.prefix)
COPYING = """from dataclasses import replace
from xconform.devices.npu import NpuDevice

class Copying(NpuDevice):
    def native_source(self, problem):
        own = super().native_source(problem)
        call = own.call.replace("(a.view", "(a.clone().view")
        return replace(own, call=call.replace(" b.view", " b.T.clone().T.view"))
"""


def on(chip="Ascend910B3", *folders, **variables):
    cann = {"LD_LIBRARY_PATH": str(HOME / "cann"), "STAND_IN_SOC": chip}
    return environment(*folders, **cann, **variables)


def suite(folder, *words, chip="Ascend910B3"):
    return Run(folder, "--device=npu", "--kernel=native", *words, env=on(chip))


@pytest.mark.parametrize(
    ("device", "env", "said"),
    [
        ("npu", environment(), "libhccl.so: cannot open"),
        ("npu", environment(TORCH_DEVICE_BACKEND_AUTOLOAD="0"), "libhccl.so: cannot open"),
        ("cpu", environment(), "set TORCH_DEVICE_BACKEND_AUTOLOAD=0"),
        ("npu", on(chip=""), "finds no npu device: it needs an Ascend card"),
    ],
    ids=["no-cann", "no-cann-no-autoload", "cpu-beside-it", "no-card"],
)
def test_what_is_missing_is_named(device, env, said):
    done = xconform("run", f"--device={device}", env=env)
    assert done.returncode == 4
    assert said in done.stdout
    assert "set_env.sh" in done.stdout
    assert "Traceback" not in done.stdout


def test_the_cpu_fallback_is_refused():
    code = """import json, torch
from xconform.devices import registry
{}
a = torch.ones(32, 32, dtype=torch.int8).npu()
try:
    print(json.dumps(torch._int_mm(a, a).cpu()[0, 0].item()))
except RuntimeError as error:
    print(json.dumps(str(error)))"""
    assert python("-c", code.format(""), env=on()) == 32, "the control runs on the CPU"
    refusal = python("-c", code.format("registry.open_device('npu')"), env=on())
    assert "CPU fallback is disabled" in refusal


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    words = ("-k", "not (gemm.sweep or layers.large or performance.decode)")  # half of its time
    return Run(tmp_path_factory.mktemp("npu"), "--device=npu", *words, ANY_SPEED, env=on())


def test_the_device_is_a_stand_in_with_cube_cores(run):
    (device,) = run.devices
    assert (device["name"], device["cores"], device["stand_in"]) == ("Ascend910B3", 20, True)
    assert "stand-in" in run.done.stdout


def test_each_operation_and_dtype_is_green(run):
    dense = ["f32", "tf32", "f16", "bf16", "i8"]
    families = ["quantized", "routed", "grouped", "fused", "backward"]
    run.assert_green([*dense, "w4a16", "w8a16", "w8a8"], families)
    assert run.cases["performance.throughput/npu/native/f16"]["series"]["throughput"]
    for dtype in dense:  # it may draw one of torch's own listed bugs
        assert run.cases[f"gemm.combined/npu/native/{dtype}"]["problems"] > 10
    assert {name.partition(".")[0] for name in run.passed()} >= {"tolerance", "footprint"}


def test_each_trigger_of_a_bug_is_one_finding(tmp_path):
    """A finding's conditions all hold at once, so a bug with two triggers is two."""
    env = on(DOUBLE_BUGS="tiny-scalars,zero-times-c,empty-baddbmm")
    words = ("--dtype=f32", "-m", "gemm or tolerance", *FORWARD)
    Run(tmp_path, "--device=npu", *words, env=env).assert_finds(
        "less precise.*alpha tiny",
        "less precise.*beta tiny",
        "wrong answer.*beta = 0, alpha = 0",
        "wrong answer.*beta = 0, K = 0",
        "spurious error.*batch = 0",
        "spurious error.*f32 (0x1|1x0)x1 batch",  # M or N is 0, and C is not empty
    )


def test_streams_pass_with_their_controls(run):
    waits = {name for name in catalogue() if name.startswith("stream.wait.")}
    others = {"stream.event.elapsed", "stream.copy.ordered", "stream.memory.record-stream"}
    assert run.passed("stream.") >= waits - {"stream.wait.generic"} | others


def test_two_devices_pass_without_the_queues_on_the_host(tmp_path):
    """With them, torch-npu can hand CANN a wait before the other device's record."""
    cases = "--case=" + ",".join(f"stream.devices.{x}/npu" for x in ("guard", "current", "wait"))
    run = Run(tmp_path, "--device=npu", cases, env=on(STAND_IN_PAIR="1", TASK_QUEUE_ENABLE="0"))
    assert [case["status"] for case in run.cases.values()] == ["pass"] * 3


def test_only_a_950_has_a_sleep_kernel(run, tmp_path):
    case = "stream.wait.stream/npu"
    new = suite(tmp_path, f"--case={case}", chip="Ascend950PR_9599")
    assert [r.cases[case]["measurements"]["hold"] for r in (run, new)] == ["gemm", "backend"]


def input_bits(run, dtype):
    cases = (case for case in run.cases.values() if case["dtype"] == dtype)
    return min(filter(None, (case.get("measurements", {}).get("input bits") for case in cases)))


def test_hf32_reaches_cann_only_when_asked_for(run):
    assert (input_bits(run, "f32"), input_bits(run, "tf32")) == (24, 12)


def test_a_910a_is_declared_to_multiply_f32_as_f16(tmp_path):
    run = suite(tmp_path, "--dtype=f32,tf32,bf16", "-m", "tolerance", chip="Ascend910A")
    assert run.faults() == []
    assert input_bits(run, "f32") == 11
    assert {case["dtype"] for case in run.cases.values() if case["status"] == "pass"} == {"f32"}


def test_a_950_takes_fp8_and_block_scales(tmp_path):
    dtypes = ["e4m3", "e4m3-block", "mxfp8"]
    words = (f"--dtype={','.join(dtypes)},mxfp4", "-m", "gemm or tolerance", *NO_SWEEP)
    run = suite(tmp_path, *words, chip="Ascend950PR_9599")
    run.assert_green(dtypes, ["grouped", "block-scaled"])
    assert "gemm.combined" in run.passed()


def test_mxfp4_is_right_on_operands_that_start_their_storage(tmp_path):
    """Inside guard bands none does, and a known bug spoils them all."""
    (tmp_path / "copying.py").write_text(COPYING)
    case = "gemm.block-scaled.options/npu/native/mxfp4"
    run = Run(tmp_path, "--device=copying.py:Copying", f"--case={case}", env=on("Ascend950PR_9599"))
    assert run.cases[case]["status"] == "pass", run.done.stdout


def test_triton_lowers_each_dtype_that_it_claims(tmp_path):
    env = on("Ascend910B3", HOME / "triton-ascend", TRITON_CACHE_DIR=str(tmp_path))
    lowered = python("-m", "tests.vendors.lowering", env=env)
    assert list(lowered) == ["f32", "tf32", "f16", "bf16", "i8"]
    for dtype, binaries in lowered.items():
        for binary in binaries:
            (product,) = binary["products"]
            assert binary["inner strides"][:2] == ["1", "1"], "the cube's load ignores any other"
            assert f"x{dtype.replace('tf32', 'f32')}>) outs" in product
            assert ('"hf32"' in product) == (dtype == "tf32")
