"""The default suite on the doubles of Intel's, AMD's and NVIDIA's GPUs, and their bugs."""

import re

import pytest

from tests.plugins.outcomes import ANY_SPEED, FORWARD, NO_SWEEP, Run, double

DENSE = "f64 f32 tf32 f16 bf16 i8"
FAMILIES = "quantized grouped fused backward complex"
QUANTIZED = "w4a16 w8a16 c64 c128"
EVERY = "every problem"
ONLY = {"sm75": "bf16,i8,e4m3,w4a16,w8a16", "sm120": "e4m3,mxfp8,mxfp4,nvfp4"}
"""In the other dtypes these do what sm100 does."""


@pytest.mark.parametrize(
    ("chip", "dtypes", "families", "declined"),
    [
        (
            "xpu",
            f"{DENSE} {QUANTIZED} e4m3 e5m2 w8a8 e4m3-block",
            f"{FAMILIES} block-scaled",
            {"quantized/w4a16": "f32 activations"},
        ),
        (
            "gfx942",
            f"{DENSE} {QUANTIZED} e4m3fnuz e5m2fnuz",
            FAMILIES,
            {"grouped/e4m3fnuz": "A padded", "dense/e4m3": EVERY},
        ),
        (
            "sm75",
            "bf16 i8 w8a16",
            "quantized grouped fused backward",
            {"dense/bf16": "a result in f32", "dense/e4m3": EVERY, "quantized/w4a16": EVERY},
        ),
        (
            "sm120",
            "e4m3 mxfp8 nvfp4",
            "block-scaled",
            {"dense/e4m3": "a result in f32 and row scales", "block-scaled/mxfp4": EVERY},
        ),
        (
            "sm100",
            f"{DENSE} {QUANTIZED} e4m3 mxfp8 mxfp4 nvfp4",
            f"{FAMILIES} block-scaled",
            {"dense/e4m3": "B row-major and row scales", "block-scaled/e4m3-block": EVERY},
        ),
    ],
    ids=["xpu", "gfx942", "T4", "RTX-5090", "B200"],
)
def test_the_default_run_is_green_and_says_what_was_declined(
    tmp_path, chip, dtypes, families, declined
):
    device, env = double(chip)
    only = [f"--dtype={ONLY[chip]}"] if chip in ONLY else []
    run = Run(tmp_path, device, ANY_SPEED, *only, env=env)
    run.assert_green(dtypes.split(), families.split())
    recorded = run.devices[0]["kernels"]["native"]["declined"]
    assert [key for key, options in declined.items() if options not in recorded[key]] == []
    assert "native declined some options in" in run.done.stdout


@pytest.mark.parametrize(
    ("chip", "chapters", "dtypes", "families"),
    [
        ("gfx1100", "gemm or tolerance", "f16 bf16", "grouped fused backward"),
        ("gfx90a", "tolerance", "f16 bf16", ""),
        ("gfx950", "gemm or tolerance", "tf32 e4m3 e5m2 mxfp8 mxfp4", "grouped block-scaled"),
    ],
    ids=["gfx1100", "gfx90a", "gfx950"],
)
def test_what_differs_from_gfx942_is_green(tmp_path, chip, chapters, dtypes, families):
    device, env = double(chip)
    words = ("-m", chapters, *NO_SWEEP, f"--dtype={','.join(dtypes.split())}")
    run = Run(tmp_path, device, *words, env=env)
    run.assert_green(dtypes.split(), families.split())


@pytest.mark.parametrize(
    ("chip", "bugs"),
    [
        (
            "xpu",
            {
                "int-mm-f32": ["i8.*int8 range"],
                "scaled-mm-strides": ["e4m3.*M >= 2, out not contiguous", "e4m3 1x.*out=step"],
                "unaligned": ["f16, A offset off 4 bytes"],
                "int4-scale-strides": ["w4a16.*scales=column-major"],
            },
        ),
        (
            "gfx942",
            {"int-mm-crash": ["crash.*i8, K >= 1024"], "tf32-alpha": ["tf32.*alpha other than 1"]},
        ),
    ],
    ids=["xpu", "gfx942"],
)
def test_each_trigger_of_a_bug_is_one_finding(tmp_path, chip, bugs):
    device, env = double(chip, DOUBLE_BUGS=",".join(bugs))
    findings = [finding for some in bugs.values() for finding in some]
    dtypes = ",".join(re.findall(r"i8|e4m3|t?f\d\d|w4a16", " ".join(findings)))
    words = (f"--dtype={dtypes}", "-m", "gemm or tolerance", *FORWARD)
    Run(tmp_path, device, *words, env=env).assert_finds(*findings)


def test_a_gpu_with_no_matrix_units_declines_i8(tmp_path):
    device, env = double("gfx1030")
    run = Run(tmp_path, device, "--dtype=f32,i8", "-k", "test_plain", env=env)
    assert run.cases["gemm.plain/cuda/native/i8"]["status"] == "unsupported"
    assert run.done.returncode == 0
