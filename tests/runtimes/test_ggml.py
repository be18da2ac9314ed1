"""The plugin on the real ggml in XCONFORM_GGML, which must have its headers and Vulkan."""

import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.plugins.outcomes import Run, environment
from tests.running import xconform
from tests.runtimes.checks import caught, without
from tests.vulkan.drivers import lavapipe
from xconform.devices import registry
from xconform.devices.runtimes.alone.ggml import load
from xconform.kernels import DType
from xconform.kernels.formats.codes import K_QUANTS
from xconform.kernels.operations import Quantized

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
    """A drawn problem may have K = 0, on which ggml is known to abort."""
    words = ("--device=ggml", "-n0", f"--case={','.join(products('cpu'))}")
    cases = Run(tmp_path, *words, env=without(tmp_path, "torch")).cases.values()
    assert [x["id"] for x in cases if x["status"] != "pass" and not x.get("known")] == []


def on_lavapipe():
    plain = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}
    return environment(GGML_VK_VISIBLE_DEVICES="0", **plain, **lavapipe("conda-forge"))


def test_each_product_is_right_on_lavapipe(tmp_path):
    """Drawn problems meet listed aborts there, so the other operations get plain ones."""
    plain = [case for case in products("vulkan") if case.startswith("gemm.plain")]
    assert set(statuses(tmp_path, "ggml:1", plain, on_lavapipe())) == {"pass"}
    lines = ["quantized w4a16 9x40x512", "quantized w8a16 9x40x512", "grouped f32 8x40x512"]
    words = (f"--problem={line}" for line in lines)
    run = Run(tmp_path, "--device=ggml:1", "--kernel=vulkan", *words, env=on_lavapipe())
    assert [case["status"] for case in run.cases.values()] == ["pass"] * 3


@pytest.mark.parametrize("device", ["ggml", "ggml:1"])
def test_a_few_tokens_are_right_through_experts_of_each_type(tmp_path, device):
    """On Vulkan more than 8 tokens meet listed bugs."""
    types = ["f32", "bf16", "w4a16", "w5a16", "w8a16", *K_QUANTS]
    words = [f"--problem=routed {x} 3x40x512 routing=top2 own-inputs=yes" for x in types]
    run = Run(tmp_path, f"--device={device}", "-n0", *words, env=on_lavapipe())
    passed = {case["dtype"] for case in run.cases.values() if case["status"] == "pass"}
    assert (run.faults(), passed) == ([], set(types))


def test_whole_numbers_survive_q8_k():
    """The exact checks of K-quants rest on it: one step serves 256 activations."""
    problem = Quantized.build(DType.Q4_K, {"size": (9, 2, 768), "activations": "f32"})
    arithmetic = registry.open_device("ggml").kernels()[0].arithmetic(DType.Q4_K)
    a = problem.whole_numbers(np.random.default_rng(0), arithmetic)["a"].astype("f4", order="C")
    blocks = np.empty(a.size // 256, [("step", "f4"), ("codes", "i1", 256), ("sums", "i2", 16)])
    addresses = (ctypes.c_void_p(x.ctypes.data) for x in (a, blocks))
    load().quantize_row_q8_K_ref(*addresses, ctypes.c_int64(a.size))
    assert np.array_equal(blocks["step"][:, None] * blocks["codes"], a.reshape(-1, 256))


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


def test_a_wrong_expert_of_a_k_quant_is_repeated_by_the_runtime_alone(tmp_path, planted):
    words = ("--device=ggml", "-n0", "--problem=routed q4_k 4x3x256 routing=top2")
    finding, said = caught(tmp_path, *words, sound=planted(""), faulty=planted("first expert"))
    assert (finding["effect"], "elements wrong" in said) == ("wrong answer", True)


def test_an_abort_keeps_its_message(tmp_path, planted):
    finding, said = caught(tmp_path, *WORDS, sound=planted(""), faulty=planted("abort"))
    assert finding["effect"] == "crash or hang"
    assert "planted: K is odd" in finding["message"]
    assert "planted: K is odd" in said


def test_repacked_weights_are_timed_in_a_build_that_has_them(tmp_path):
    names = [kernel.name for kernel in registry.open_device("ggml").kernels()]
    assert ("cpu-repacked" in names) == bool(
        load().ggml_cpu_has_avx2() or load().ggml_cpu_has_neon()
    )
    cases = [f"performance.layers.quantized/ggml/{x}/w4a16" for x in names if "f32" not in x]
    assert set(statuses(tmp_path, "ggml", cases, environment())) == {"pass"}
