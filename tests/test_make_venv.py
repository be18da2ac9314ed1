"""`make` uses the torch that is there, and never puts another in the place of a vendor's."""

import ast
import importlib.util
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.running import ROOT
from xconform.devices import registry

BUILDS = {
    "xpu": "__version__ = '2.13.0+xpu'\nxpu = '20260000'",
    "rocm": "__version__ = '2.13.0+rocm7.1'\nhip = '7.1'",
    "npu": "__version__ = '2.13.0+cpu'",
    "cuda": "__version__ = '2.13.0+cu130'\ncuda = '13.0'",
    "cpu": "__version__ = '2.13.0+cpu'",
    "old": "__version__ = '2.4.1+xpu'\nxpu = '20240000'",
}


@pytest.fixture
def script(tmp_path, monkeypatch):
    """It runs in an empty folder, and `installed` has what it asks of pip."""
    spec = importlib.util.spec_from_file_location("make_venv", ROOT / "make_venv.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.installed = []
    create = venv.create
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setattr(module, "pip", lambda *words: module.installed.append(words[-1]))
    monkeypatch.setattr(venv, "create", lambda path, **_: create(path, symlinks=True))
    return module


@pytest.fixture
def make(script, tmp_path, monkeypatch):
    def run(device, build=None, packages=(), amd=False, origin="file"):
        venv.create(tmp_path / "own")
        monkeypatch.setattr(sys, "executable", str(tmp_path / "own" / "bin" / "python"))
        folder = Path(script.stack_of(sys.executable).folders[0])
        for name in (*["torch"] * bool(build), *["torch_npu"] * (build == "npu"), *packages):
            (folder / name).mkdir(parents=True)
            (folder / name / "__init__.py").write_text("")
            (folder / name / "METADATA").write_text("Name: pytest\nVersion: 9.1\n")
        if build:
            (folder / "torch" / "version.py").write_text(BUILDS[build])
        exists = script.os.path.exists
        nodes = {"/dev/kfd": amd, "/dev/nvidiactl": not amd}
        monkeypatch.setattr(script.os.path, "exists", lambda x: nodes.get(x, exists(x)))
        script.main(device, "torch==2.13.0", "dev,triton", origin)
        return script.installed

    return run


@pytest.mark.parametrize(("device", "build"), [("xpu", "xpu"), ("NPU:1", "npu"), ("cuda", "rocm")])
def test_a_vendors_torch_is_used_and_no_triton_is_installed(make, device, build):
    assert make(device, build, amd=True) == [".[dev]"]
    found = subprocess.check_output([".venv/bin/python", "-c", "import torch; print(torch)"])
    assert b"/own/" in found


@pytest.mark.parametrize(
    ("device", "build", "cure"),
    [
        ("xpu", None, "whl/xpu"),
        ("xpu", "cuda", "whl/xpu"),
        ("xpu", "old", "whl/xpu"),
        ("npu", "cpu", "torch-npu"),
        ("cuda", "cuda", "ROCm"),
    ],
)
def test_without_it_one_line_says_how_to_get_it(make, script, device, build, cure):
    with pytest.raises(SystemExit, match=rf"^{device} needs .*{cure}.*$"):
        make(device, build, amd=True)
    assert not script.installed
    assert not Path(".venv").exists()


@pytest.mark.parametrize(
    ("device", "build", "packages", "installed"),
    [
        ("cpu", None, [], ["torch==2.13.0", ".[dev,triton]"]),
        ("cuda", "cpu", [], ["torch==2.13.0", ".[dev,triton]"]),
        ("cuda", "cuda", ["triton"], [".[dev]"]),
        ("cpu", "xpu", [], [".[dev]"]),
        ("cuda", "rocm", [], [".[dev]"]),
        ("cpu", "xpu", ["pytest-9.1.dist-info"], [".[dev]", "pytest==9.1"]),
    ],
)
def test_only_what_is_missing_is_installed(make, device, build, packages, installed):
    assert make(device, build, packages) == installed


def test_a_torch_that_the_user_has_chosen_is_installed(make):
    assert make("cpu", "cpu", origin="command line")[0] == "torch==2.13.0"


def test_an_installed_xconform_is_not_run_in_place_of_the_checkout(make):
    with pytest.raises(SystemExit, match="has an xconform of its own"):
        make("cpu", "cpu", ["xconform/kernels"])


def test_a_venv_for_another_device_is_not_taken_for_this_one(make, script):
    make("cpu", "cpu")
    with pytest.raises(SystemExit, match=r"^\.venv has torch 2\.13\.0\+cpu, .*delete \.venv$"):
        script.main("xpu", "torch==2.13.0", "dev")


def test_an_old_python_gets_one_line(script, monkeypatch):
    ast.parse((ROOT / "make_venv.py").read_text("utf-8"), feature_version=(3, 7))
    monkeypatch.setattr(script, "OLDEST_PYTHON", (sys.version_info[0] + 1, 0))
    with pytest.raises(SystemExit, match=r"^xconform needs Python 3\.11 or later, not 3\..*$"):
        script.main("cpu", "torch", "dev")


def test_its_floors_are_those_of_the_package(script):
    assert ".".join(map(str, script.OLDEST_TORCH)) == registry.OLDEST_TORCH
    python = ".".join(map(str, script.OLDEST_PYTHON))
    assert f'requires-python = ">={python}"' in (ROOT / "pyproject.toml").read_text("utf-8")
