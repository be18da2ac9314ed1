"""A PrivateUse1 backend works with no plugin."""

import pytest

from tests.plugins.outcomes import Run, distribute, environment

REQUIREMENTS = ("gemm.plain", "gemm.batch.dense", "gemm.call.linear", "gemm.output.inplace")
OTHERS = {
    "gemm.values.zeros.quantized": "w8a16",
    "gemm.values.zeros.backward": "f32",
    "gemm.values.zeros.complex": "c64",
}
LACKED = ("gemm.quantized.sizes", "w4a16")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    distribute(folder, "toy", "torch.backends", toy="tests.plugins.private_backend:autoload")
    cases = [f"--case={requirement}/toy/native/f32" for requirement in REQUIREMENTS]
    cases += [f"--case=gemm.plain/toy/native/{dtype}" for dtype in ("f64", "bf16", "i8", "e4m3")]
    cases += [f"--case={row}/toy/native/{dtype}" for row, dtype in (*OTHERS.items(), LACKED)]
    return Run(folder, "--device=all", "-n0", *cases, env=environment(folder))


def test_all_finds_it_and_it_passes(run):
    assert run.faults() == []
    assert run.passed() == {*REQUIREMENTS, *OTHERS}


def test_tensors_made_in_python_are_a_stand_in(run):
    (toy,) = (device for device in run.devices if device["id"] == "toy")
    assert (toy["name"], toy["stand_in"], toy["streams"]) == ("Toy One", True, "none")


@pytest.mark.parametrize(
    ("dtype", "reason"),
    [
        ("f64", "doesn't support float64"),
        ("bf16", "not implemented for 'BFloat16'"),
        ("i8", "no _int_mm.out of its own, and a CPU fallback is no test"),
        ("e4m3", "no _scaled_mm.out of its own"),
    ],
)
def test_what_it_lacks_is_found_by_asking(run, dtype, reason):
    case = run.cases[f"gemm.plain/toy/native/{dtype}"]
    assert case["status"] == "unsupported"
    assert reason in case["message"]


def test_an_operator_that_is_left_to_the_fallback_is_not_asked(run):
    case = run.cases["{}/toy/native/{}".format(*LACKED)]
    assert case["status"] == "unsupported"
    assert "no _weight_int4pack_mm of its own" in case["message"]
