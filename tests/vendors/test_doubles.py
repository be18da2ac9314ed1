"""The whole default suite on the doubles of Intel's and AMD's GPUs."""

import pytest

from tests.plugins.outcomes import ANY_SPEED, Run, double


@pytest.mark.parametrize(
    ("chip", "narrowed", "dtype"),
    [
        ("xpu", (), "e4m3"),
        ("gfx942", (), "e4m3fnuz"),
        # Of the others, only what differs from gfx942.
        ("gfx1100", ("--dtype=f16,bf16", "-m", "not performance"), "f16"),
        ("gfx90a", ("--dtype=f16,bf16", "-m", "gemm or tolerance"), "f16"),
        ("gfx950", ("--dtype=tf32,e4m3,e5m2", "-m", "gemm or tolerance"), "tf32"),
        ("gfx1030", ("--dtype=f16,i8", "-m", "gemm"), "f16"),
    ],
)
def test_the_suite_is_green(tmp_path, chip, narrowed, dtype):
    device, env = double(chip)
    run = Run(tmp_path, device, ANY_SPEED, *narrowed, env=env)
    assert run.faults() == []
    assert run.done.returncode == 0, run.done.stdout
    assert any(case["status"] == "pass" for case in run.cases.values() if case["dtype"] == dtype)
