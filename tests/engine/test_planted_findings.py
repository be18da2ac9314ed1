"""A few of the random faults of benchmarks/findings.py."""

import runpy

import pytest

from tests.running import ROOT
from xconform.devices.cpu import CpuDevice


@pytest.mark.parametrize(
    "seed", [12, 39, *(pytest.param(x, marks=pytest.mark.slow) for x in (2, 5))]
)
def test_a_random_fault_gets_its_exact_rule_and_a_script_that_follows_it(seed, tmp_path):
    benchmark, device = runpy.run_path(str(ROOT / "benchmarks/findings.py")), CpuDevice()
    score = benchmark["score"](device, benchmark["draw"](seed), tmp_path, seed)
    device.close()
    assert score.verdict == benchmark["EXACT"], score.titles
    assert (score.scripts, score.bad_scripts, score.false_causes) == (1, 0, 0)
