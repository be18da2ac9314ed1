"""Runs are ranked on the layers that they share."""

import runpy

import pytest

from tests.running import ROOT
from xconform.reports.model.ranking import rank
from xconform.reports.model.results import FORMAT, CaseRecord, DeviceRecord, KernelRecord, Results


def point(layer, seconds, threads=1):
    size = {"m": 1 if layer == "decode" else 128, "n": 64, "k": 64}
    rates = {"tflops": 0.05, "GB/s": 12.0, "share": 0.5}
    return {"layer": layer, **size, "threads": threads, "seconds": seconds, **rates}


def run(type, chip="Chip", **kernels):
    """A kernel's name is its origin too, unless it is the vendor's."""
    records = {
        name: KernelRecord(
            origin=name if name in ("user", "reference") else "vendor",
            arithmetic={"w4a16": {"keeps_activations": name != "int8"}},
        )
        for name in kernels
    }
    where = {"requirement": "performance.layers.quantized", "device": type, "dtype": "w4a16"}
    cases = [
        CaseRecord(id=name, kernel=name, status="pass", series={"layers": points}, **where)
        for name, points in kernels.items()
    ]
    device = DeviceRecord(id=type, type=type, name=chip, kind="cpu", kernels=records)
    return Results(format=FORMAT, complete=True, devices=[device], cases=cases)


RUNS = [
    run("mlx", cpu=[]),
    run("cpu", native=[point("decode", 0.004), point("decode", 0.001, 2), point("prefill", 0.009)]),
    run("ggml", cpu=[point("decode", 0.003)], int8=[point("decode", 0.002)]),
]


def order(ranking):
    return [(row.device.type, row.slowdown) for row in ranking.rows]


def test_only_shared_shapes_decide_and_a_run_without_timings_comes_last():
    ranking = rank(RUNS, "w4a16")
    assert [shape.layer for shape in ranking.shapes] == ["decode"]
    assert order(ranking) == [("ggml", 1), ("cpu", pytest.approx(2)), ("mlx", None)]
    assert len(ranking.rows[1].timings) == 2


def test_times_on_all_threads_are_ranked_apart():
    ranking = rank(RUNS, "w4a16", threaded=True)
    assert [x.seconds for row in ranking.rows for x in row.timings.values()] == [0.001]


def test_only_the_library_stands_for_a_device_that_has_one():
    fast, slow = [point("decode", 1.0)], [point("decode", 2.0)]
    runs = [run("cuda", native=slow, reference=fast), run("vulkan", reference=slow, user=fast)]
    assert order(rank(runs, "w4a16")) == [("cuda", 1), ("vulkan", 1)]


@pytest.mark.parametrize("seconds", ["nan", 0, -1.0, "soon"])
def test_a_point_without_a_time_is_passed_over(seconds):
    assert order(rank([run("cpu", native=[point("decode", seconds)])], "w4a16")) == [("cpu", None)]


def test_the_manuals_table_is_of_one_chip_and_the_best_build():
    ranking = runpy.run_path(ROOT / "docs" / "generate.py")["ranking"]
    slower_build = run("ggml", cpu=[point("decode", 0.03)])
    table = ranking([*RUNS, slower_build, run("cpu", "Other", native=[point("decode", 1e-6)])])
    assert table.splitlines()[2:] == [
        "| 1 | ggml `int8` †: 2 ms, 12 GB/s | PyTorch `native`: 9 ms, 50 GFLOP/s |  |  |",
        "| 2 | PyTorch `native`: 4 ms, 12 GB/s |  |  |  |",
    ]
