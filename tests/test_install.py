"""The built package holds the whole suite, under one name, and runs in any folder."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.running import ROOT, xconform

PACKAGES = ("conformance", "devices", "kernels", "reports")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A copy of the sources, and the wheel built from it."""
    source = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    files = {p.relative_to(source).as_posix() for p in source.rglob("*") if p.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    return files, zipfile.ZipFile(next(source.glob("dist/*.whl")))


def test_wheel_has_every_source_file_and_no_other_top_level_name(built):
    files, wheel = built
    packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {f"xconform/{name}" for name in files}


def test_installed_suite_runs_elsewhere_and_ignores_the_folders_own_setup(built, tmp_path):
    built[1].extractall(tmp_path / "site")
    (tmp_path / "conftest.py").write_text("raise SystemExit('the conftest was loaded')")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    case = "gemm.plain/cpu/native/f32"
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    run = xconform("run", f"--case={case}", "--results=r.json", cwd=tmp_path, env=env)
    assert run.returncode == 0, run.stdout
    assert str(tmp_path / "site") in run.stdout
    cases = json.loads((tmp_path / "r.json").read_text())["cases"]
    assert [(c["id"], c["status"]) for c in cases] == [(case, "pass")]


def test_the_controller_imports_nothing_that_takes_seconds():
    code = "import sys, xconform.conformance.harness.plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"ml_dtypes", "torch", "triton"}.isdisjoint(loaded)
