"""The plugin on the real ggml in XCONFORM_GGML, which must have its headers and Vulkan."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.plugins.outcomes import Run, environment
from tests.running import xconform
from tests.runtimes.checks import caught, without
from tests.vulkan.drivers import lavapipe

HOME = Path(os.environ["XCONFORM_GGML"])


def statuses(folder, device, cases, env):
    run = Run(folder, f"--device={device}", "-n0", f"--case={','.join(cases)}", env=env)
    return [run.cases[case]["status"] for case in cases]


def products(kernel):
    return [
        *(f"gemm.plain/ggml/{kernel}/{dtype}" for dtype in ("f32", "f16", "bf16")),
        *(f"gemm.plain/ggml/{kernel}-f32-activations/{dtype}" for dtype in ("f16", "bf16")),
        *(f"gemm.quantized.options/ggml/{kernel}/{dtype}" for dtype in ("w4a16", "w8a16")),
        f"gemm.grouped.options/ggml/{kernel}/f32",
    ]


def test_each_product_is_right_without_torch(tmp_path):
    assert set(statuses(tmp_path, "ggml", products("cpu"), without(tmp_path, "torch"))) == {"pass"}


def test_each_product_is_right_on_lavapipe(tmp_path):
    plain = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}
    env = environment(GGML_VK_VISIBLE_DEVICES="0", **plain, **lavapipe("conda-forge"))
    assert set(statuses(tmp_path, "ggml:1", products("vulkan"), env)) == {"pass"}


def test_what_a_back_end_does_not_support_is_not_left_to_the_cpu(tmp_path):
    """BLAS is the last back end, and has no mul_mat_id."""
    env = environment(GGML_VK_VISIBLE_DEVICES="")
    assert "(BLAS)" in xconform("devices", env=env).stdout.partition("ggml:1")[2]
    cases = ["gemm.plain/ggml/blas/f32", "gemm.grouped.options/ggml/blas/f32"]
    assert statuses(tmp_path, "ggml:1", cases, env) == ["pass", "unsupported"]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """The environment of a user's own build."""
    folder, lib = tmp_path_factory.mktemp("build"), HOME / "lib"
    source = Path(__file__).with_name("faulty_ggml.c")
    links = [f"-L{lib}", f"-Wl,-rpath,{lib},--no-as-needed", "-lggml", "-lggml-base"]
    build = ["cc", "-shared", "-fPIC", f"-I{HOME / 'include'}", source, *links]
    subprocess.run([*build, "-o", folder / "libggml.so"], check=True)
    return lambda fault: environment(XCONFORM_GGML=str(folder), PLANTED=fault)


WORDS = ("--device=ggml", "--case=gemm.shape.small/ggml/cpu/f32")


def test_a_lost_term_is_caught_and_repeated_by_the_runtime_alone(tmp_path, planted):
    finding, said = caught(tmp_path, *WORDS, sound=planted(""), faulty=planted("tail"))
    assert (finding["effect"], "elements wrong" in said) == ("wrong answer", True)


def test_an_abort_keeps_its_message(tmp_path, planted):
    finding, said = caught(tmp_path, *WORDS, sound=planted(""), faulty=planted("abort"))
    assert finding["effect"] == "crash or hang"
    assert "planted: K is odd" in finding["message"]
    assert "planted: K is odd" in said
