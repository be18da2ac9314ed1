"""Recording a model's GEMMs, and running just those."""

import json
from contextlib import nullcontext

import pytest
import torch

from tests.running import run_case, xconform
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line
from xconform.devices.torch_recorder import record_gemms
from xconform.kernels import DType, recorded

GEMM = {
    "dtype": "f32",
    "a": {"shape": [2, 3], "strides": [3, 1]},
    "b": {"shape": [3, 4], "strides": [1, 3]},
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.json"


def layer_into(file, device="cpu", mode=nullcontext):
    layer, x = torch.nn.Linear(6, 10, device=device), torch.ones(2, 4, 6, device=device)
    with record_gemms(file), mode():
        layer(x)
        return layer(x)


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_layer_is_recorded_once_with_its_strides(file, device, mode):
    assert layer_into(file, device, mode).shape == (2, 4, 10)
    assert [str(product) for product, _ in recorded.load(file)] == [
        "addmm 8x10x6, alpha 1, beta 1, C of shape (10,), B column-major, allocating"
    ]
    assert json.loads(file.read_text())["gemms"][0]["calls"] == 2


def test_backward_autocast_scalars_and_vectors_are_recorded(file):
    a, b = torch.ones(3, 5, requires_grad=True), torch.ones(5, 9)
    with record_gemms(file):
        with torch.autocast("cpu", torch.bfloat16):
            product = a @ b
        product.sum().backward()
        torch.baddbmm(torch.ones(()), b[None, :, 1:4], b[None, :3], alpha=0.3, beta=0)
        b @ b[0]
    forward, backward, scaled, vector = (product for product, _ in recorded.load(file))
    assert (forward.dtype, backward.m, backward.n, backward.k) == (DType.BF16, 3, 5, 9)
    assert (scaled.alpha, scaled.beta, scaled.a.offset, scaled.a.strides[1]) == (0.3, 0, 1, 9)
    assert (vector.m, vector.n, vector.k) == (5, 1, 9)


def test_recording_of_nothing_is_an_error_that_keeps_the_old_file(file):
    file.write_text("old")
    whole = torch.ones(2, 2, dtype=torch.long)
    with pytest.warns(match="int64"), pytest.raises(RuntimeError, match="no GEMM"):  # noqa: SIM117
        with record_gemms(file):
            whole @ whole
    assert file.read_text() == "old"


def test_plain_kernel_gets_the_sizes_and_the_case_says_so(cpu, load, file):
    layer_into(file)
    settings = Settings(recorded=tuple(Line(*pair) for pair in recorded.load(file)))
    for kernel, simplified in ((cpu.native, 0), (load("gemm = torch.mm"), 1)):
        record = run_case("gemm.recorded", cpu, "f32", kernel, settings)
        assert record.status == "pass"
        assert record.measurements["simplified"] == simplified


def test_run_has_only_the_recorded_problems_and_the_state_checks(file, tmp_path):
    layer_into(file)
    words = ("-n0", "-m", "not performance", "--kernel=native", "--results=r.json")
    ran = xconform("run", f"--shape={file}", *words, cwd=tmp_path)
    assert ran.returncode == 0, ran.stdout
    cases = json.loads((tmp_path / "r.json").read_text())["cases"]
    state = [case for case in cases if case["id"].startswith("gemm.state.")]
    assert {case["status"] for case in state} == {"pass"}
    assert [(case["id"], case["problems"]) for case in cases if case not in state] == [
        ("gemm.recorded/cpu/native/f32", 1),
        ("tolerance.recorded/cpu/native/f32", 1),
    ]


def test_file_saved_by_an_editor_reads_the_same(file):
    text = json.dumps({"format": 1, "gemms": [GEMM]}, indent=1)
    file.write_text(text)
    clean = recorded.load(file)
    file.write_text(text.replace("f32", "Float32") + "\n\n", "utf-8-sig", newline="\r\n")
    assert recorded.load(file) == clean


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"dtype": "f7"}, "GEMM 2: unknown dtype"),
        ({"b": {"shape": [4, 4], "strides": [4, 1]}}, "cannot be multiplied"),
        ({"b": {"shape": [3, 4], "strides": [1]}}, "differ in length"),
        ({"b": {"shape": [3, 4], "strides": [-4, 1]}}, r"gemms\[1\].b.strides"),
        ({"b": {"shape": [3, 4], "strides": [2**40, 1]}}, "past the limit"),
        ({"c": {"shape": [5], "strides": [1]}}, "cannot be added"),
        ({"out_dtype": "f16"}, "cannot give f16"),
        ({"bias": 1}, "unknown field `bias`"),
    ],
)
def test_bad_gemm_is_named(file, change, says):
    file.write_text(json.dumps({"format": 1, "gemms": [GEMM, GEMM | change]}))
    with pytest.raises(ValueError, match=f"model.json.*{says}"):
        recorded.load(file)


@pytest.mark.parametrize(
    "data", [b"", b"[" * 10**5, b"\xff", b'{"format": 2}', b" " * 2**25], ids=len
)
def test_other_file_is_refused(file, data):
    file.write_bytes(data)
    with pytest.raises(ValueError, match="is not a recording"):
        recorded.load(file)
