"""--against, --min-ratio and --thresholds, through the command."""

import os
import re

import pytest

from tests.plugins.outcomes import distribute, environment
from tests.running import xconform
from xconform.conformance.performance.thresholds import check_devices, read_thresholds, threshold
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
        ("similar = 1" + "0" * 400, "0 or more"),
        ("x = " + "[" * 100_000, "nested too deeply"),
        ("x" + ".x" * 200_000 + " = 1", "dotted key on line 1"),
        ("[cuda]\nsimilar = 1\n[CUDA]\nlaunch = 0", "'cuda' and 'CUDA' are the same name"),
        ("way-round = 1\nWay_Round = 0", "'way-round' and 'Way_Round' are the same name"),
        ("[cpu]\nparts = 1\nPARTS = 0", "'parts' and 'PARTS' are the same name"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_thresholds_file_names_the_cause(tmp_path, text, says):
    (file := tmp_path / "limits.toml").write_text(text)
    with pytest.raises(BadInput, match=says):
        read_thresholds(file)


def test_a_table_overrides_the_general_value_for_its_device_alone(tmp_path):
    (file := tmp_path / "limits.toml").write_text("Way_Round = 2\n[CUDA]\nway-round = 3")
    assert [threshold("way-round", device, file) for device in ("cpu", "cuda")] == [2, 3]


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="a pipe has no path")
def test_thresholds_in_a_pipe_are_refused_since_a_second_reading_would_find_none():
    reading, writing = os.pipe()
    os.write(writing, b"similar = 1")
    os.close(writing)
    with pytest.raises(BadInput, match="cannot be a pipe"):
        read_thresholds(f"/dev/fd/{reading}")
    os.close(reading)


@pytest.mark.parametrize(
    ("table", "nearest"),
    [
        ("cdua", "cuda"),
        ("Vulcan", "vulkan"),
        ('"cuda:1"', "cuda"),
        ("onnx", "onnxruntime"),
        ("baord", "board"),
        ('""', ""),
        ("thresholds", ""),
    ],
)
def test_a_table_for_no_device_names_the_nearest(tmp_path, table, nearest):
    (file := tmp_path / "limits.toml").write_text(f"[cpu]\n[{table}]\nsimilar = 1")
    with pytest.raises(BadInput, match=f"unknown device .*; the nearest is '{nearest}"):
        check_devices(file, ["board"])


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_mistyped_table_ends_the_run_with_one_line(tmp_path, workers):
    (file := tmp_path / "limits.toml").write_text("[doubel]\nsimilar = 1")
    ran = xconform("run", DOUBLE, workers, "-k", "gemm.transfer", f"--thresholds={file}")
    assert (ran.returncode, "Traceback" in ran.stdout) == (4, False), ran.stdout
    assert ran.stdout.count("unknown device 'doubel'; the nearest is 'double'") == 1


def test_tables_may_be_for_plugins_and_for_devices_that_are_not_in_the_run(tmp_path):
    (tmp_path / "card.py").write_text("class Card:\n    type = 'its-type'")
    distribute(tmp_path, "card", "xconform.devices", entry="card:Card", broken="absent:Card")
    tables = ("double", "NPU", "mps", "entry", "its-type", "broken")
    (file := tmp_path / "limits.toml").write_text("".join(f"[{name}]\n" for name in tables))
    words = ("-n0", "-k", "gemm.transfer", f"--thresholds={file}")
    ran = xconform("run", DOUBLE, *words, env=environment(tmp_path))
    assert ran.returncode == 0, ran.stdout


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
    chapters = re.findall(r"\[gw\d\].*?(\w+)/test_", ran.stdout)
    assert chapters == sorted(chapters)
    assert set(chapters) == {"gemm", "performance"}
