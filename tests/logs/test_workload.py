"""The table of a workload's run, and the ceiling that its products are set against."""

import json
from contextlib import closing

import numpy as np
import pytest

from tests.logs.test_reading import HIPBLASLT
from tests.performance.simulated import Simulated, SimulatedKernel, slow_when
from tests.running import run_case, xconform
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line
from xconform.conformance.performance.bench import Bench
from xconform.devices.registry import open_device
from xconform.reports.gate.workload import workload_table


def run(name, device, calls):
    calls = {Line.parse(text): count for text, count in calls.items()}
    with closing(device):
        settings = Settings(recorded=tuple(calls), calls=calls)
        return run_case(f"performance.{name}", device, settings=settings)


@pytest.mark.parametrize("is_fast", [lambda p: not p.b.is_dense, lambda p: p.k == 512])
def test_ceiling_is_no_slower_than_any_product(is_fast):
    device = Simulated(slow_when(is_fast, 1 / 8))
    record = run("throughput", device, {"f32 64x64x512 b=column-major": 1})
    assert record.series["throughput"][0]["ratio"] <= 1.001


def test_table_puts_the_costliest_first_and_says_what_it_lacks():
    class Flat(SimulatedKernel):
        def seconds(self, problem):
            return 2e-3 if self.name == "native" else 1e-3 * problem.m / 8

    calls = {"f32 8x16x32": 1, "f32 32x16x32 b=column-major bias=row": 3, "f32 0x4x4": 1}
    record = run("recorded", Simulated(Flat(), Flat("other", "reference")), calls)
    *_, first, second, total, lacking = workload_table([record], 3).splitlines()
    assert first.split() == ["f32", "32x16x32", "a@b.T+c", "3", "2", "75.0%", "B", "row-major", "2"]
    assert second.split() == ["f32", "8x16x32", "a@b", "1", "2", "25.0%", "other", "1"]
    assert total == "8 ms in all; 7 ms with the faster of the two ways for each"
    assert lacking == "Not timed, and in no total: 1 of 3 products"


def test_ways_round_take_a_batch_and_a_c():
    problem = Line.parse("bf16 5x7x9 batch=3 bias=full alpha=2 beta=0.5").product
    with closing(open_device("cpu")) as cpu:
        ways = cpu.ways_round(problem)
        assert len(ways) == 2
        for way in ways:
            Bench(cpu, np.random.default_rng(0)).job(way, problem)  # which checks the answer


def test_run_on_a_log_prints_the_table_and_what_it_left_out(tmp_path):
    (tmp_path / "run.log").write_text(HIPBLASLT * 1200 + HIPBLASLT[:80], "utf-16")
    words = ("--shape=run.log", "-k", "performance and recorded", "--results=r.json")
    ran = xconform("run", *words, cwd=tmp_path)
    assert ran.returncode == 0, ran.stdout
    assert "bf16 48x200x96 a@b.T+c 1,200 " in " ".join(ran.stdout.split())
    assert "Left out: 1 of the 1,201 calls in run.log: the line is cut short" in ran.stdout
    assert len(json.loads((tmp_path / "r.json").read_text())["notes"]) == 1
