"""The whole default suite on the doubles of Intel's and AMD's GPUs, sound and with their bugs."""

import pytest

from tests.plugins.outcomes import ANY_SPEED, Run, double

DENSE = "f64 f32 tf32 f16 bf16 i8"
FAMILIES = "quantized grouped fused backward complex"


@pytest.mark.parametrize(
    ("chip", "narrowed", "dtypes", "families"),
    [
        (
            "xpu",
            "",
            f"{DENSE} e4m3 e5m2 w4a16 w8a16 w8a8 e4m3-block c64 c128",
            f"{FAMILIES} block-scaled",
        ),
        ("gfx942", "", f"{DENSE} e4m3fnuz e5m2fnuz w4a16 w8a16 c64 c128", FAMILIES),
        # Of the others, only what differs from gfx942.
        ("gfx1100", "not performance", "f16 bf16", "grouped fused backward"),
        ("gfx90a", "gemm or tolerance", "f16 bf16", "grouped fused backward"),
        ("gfx950", "gemm or tolerance", "tf32 e4m3 e5m2 mxfp8 mxfp4", "grouped block-scaled"),
        ("gfx1030", "gemm", "f16", "grouped fused backward"),
    ],
    ids=["xpu", "gfx942", "gfx1100", "gfx90a", "gfx950", "gfx1030"],
)
def test_the_suite_is_green(tmp_path, chip, narrowed, dtypes, families):
    device, env = double(chip)
    only = ("-m", narrowed, f"--dtype={','.join(dtypes.split())}") if narrowed else ()
    run = Run(tmp_path, device, ANY_SPEED, *only, env=env)
    run.assert_green(dtypes.split(), families.split())


@pytest.mark.parametrize(
    ("chip", "bugs"),
    [
        (
            "xpu",
            {
                "int-mm-f32": "i8",
                "scaled-mm-strides": "e4m3.*out",
                "unaligned": "f16.*A offset",
                "int4-scale-strides": "w4a16.*scales",
            },
        ),
        ("gfx942", {"int-mm-crash": "crash.*i8", "tf32-alpha": "tf32.*alpha"}),
    ],
    ids=["xpu", "gfx942"],
)
def test_each_bug_is_one_finding(tmp_path, chip, bugs):
    device, env = double(chip, DOUBLE_BUGS=",".join(bugs))
    Run(tmp_path, device, ANY_SPEED, env=env).assert_finds(*bugs.values())


def test_a_gpu_with_no_matrix_units_is_sent_no_i8(tmp_path):
    device, env = double("gfx1030")
    run = Run(tmp_path, device, "--dtype=f32,i8", "-k", "test_plain", env=env)
    assert run.cases["gemm.plain/cuda/native/i8"]["status"] == "unsupported"
    assert run.done.returncode == 0
