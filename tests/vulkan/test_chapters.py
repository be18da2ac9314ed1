"""The suite itself on both software drivers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.running import xconform
from tests.vulkan.drivers import lavapipe, validation


def chapters(folder, variables, *options):
    """An eighth of the cases, and all the plainest, from green runs that cannot import torch."""
    (folder / "torch.py").write_text("raise SystemExit('torch was imported')")
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    words = ("run", "--device=vulkan", "-m", "gemm or tolerance or stream", "--results=out.json")
    cases = []
    for part in ("-k gemm.plain or gemm.route.fast", "--shard=1/8"):
        run = xconform(
            *words, *options, part, cwd=folder, env=os.environ | variables | {"PYTHONPATH": path}
        )
        assert run.returncode == 0, run.stdout[-8000:]
        cases += json.loads((folder / "out.json").read_text())["cases"]
    return {case["id"]: case for case in cases}


def passing(cases, field):
    return {case.get(field) for case in cases.values() if case["status"] == "pass"}


def complaints(log):
    text = log.read_text()
    assert "SYNCHRONIZATION_VALIDATION" in text, "the layer did not run"
    return [line for line in text.splitlines() if "Error:" in line or "Warning:" in line]


@pytest.mark.slow
def test_debians_lavapipe_has_only_known_bugs(tmp_path):
    cases = chapters(tmp_path, lavapipe("debian"))
    assert passing(cases, "kernel") - {None} == {"tiled"}
    assert passing(cases, "dtype") >= {"f64", "f32", "f16", "bf16", "i8"}
    assert "VK_KHR_cooperative_matrix" in cases["gemm.plain/vulkan/coopmat/f16"]["message"]


def test_conda_forges_lavapipe_is_clean_under_validation(tmp_path):
    log = tmp_path / "validation.log"
    cases = chapters(tmp_path, lavapipe("conda-forge") | validation(log), "--kernel=tiled,coopmat")
    assert complaints(log) == []
    assert cases["gemm.route.fast/vulkan/coopmat/f16"]["status"] == "pass"
    chapters_passed = {name.partition(".")[0] for name in passing(cases, "requirement")}
    assert chapters_passed == {"gemm", "tolerance", "stream"}


@pytest.mark.parametrize("order", ["sound", "planted"])
def test_validation_sees_a_planted_hazard(tmp_path, order):
    log = tmp_path / "validation.log"
    variables = os.environ | lavapipe("conda-forge") | validation(log)
    script = Path(__file__).with_name("hazard.py")
    subprocess.run([sys.executable, script, order], env=variables, check=True)
    hazards = ["SYNC-HAZARD-READ-AFTER-WRITE" in line for line in complaints(log)]
    assert hazards == ([True] if order == "planted" else [])
