"""--against, --min-ratio and --thresholds, through the command."""

import re

import pytest

from tests.running import xconform
from xconform.conformance.performance.thresholds import read_thresholds
from xconform.reports.model.files import BadInput

DOUBLE = "--device=tests/doubles.py:NumpyDevice"
ONE_SHAPE = ("-m", "performance", "-k", "against", "--dtype=f32", "--shape=64x48x32")


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["--min-ratio=0.9"], "--min-ratio needs --against"),
        (["--against=numpy", "--min-ratio=nan"], "must be a number over 0"),
        (["--against=cublas"], "has no kernel 'cublas'; choose from numpy"),
        (["--against=numpy", "-m", "gemm"], "nothing to time"),
        (["--thresholds=absent.toml"], "absent.toml cannot be read"),
    ],
)
def test_a_bad_option_exits_4(words, says):
    ran = xconform("run", DOUBLE, "-n0", *words)
    assert (ran.returncode, "Traceback" in ran.stdout) == (4, False), ran.stdout
    assert says in " ".join(ran.stdout.split())


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("similiar = 1", "unknown threshold 'similiar'; choose from ceiling"),
        ("[cpu]\nsimilar = 'low'", "similar must be a number"),
        ("similar = -1", "0 or more"),
        ("similar = nan", "0 or more"),
        ("[cpu", "is not a thresholds file"),
        ("x = " + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_thresholds_file_names_the_cause(tmp_path, text, says):
    (file := tmp_path / "limits.toml").write_text(text)
    with pytest.raises(BadInput, match=says):
        read_thresholds(file)


def test_against_prints_its_table_and_fails_under_the_ratio():
    ran = xconform("run", DOUBLE, *ONE_SHAPE, "--against=NumPy", "--min-ratio=1e6")
    assert ran.returncode == 1, ran.stdout
    assert "numpy against numpy" in ran.stdout
    assert "under 1e+06" in next(x for x in ran.stdout.splitlines() if x.startswith("f32 "))


def test_a_comparison_that_timed_nothing_is_not_green():
    words = ("-n0", "--dtype=f32", "--shape=0x4x4", "--against=numpy", "-k", "against or transfer")
    ran = xconform("run", DOUBLE, *words)
    assert ran.returncode == 1, ran.stdout
    assert "--against timed nothing" in ran.stdout


def test_among_several_workers_a_timing_begins_when_all_else_has_ended(tmp_path):
    words = ("-n2", "-v", "-k", "gemm.shape.tails or test_launch", "--dtype=f32,f16,bf16")
    ran = xconform("run", DOUBLE, *words)
    ended = re.findall(r"\[gw\d\].* conformance/(\w+)/|\[gw\d\].* (\w+)/test_", ran.stdout)
    chapters = ["".join(found) for found in ended]
    assert chapters == sorted(chapters)
    assert set(chapters) == {"gemm", "performance"}
