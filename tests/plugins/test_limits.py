"""What a machine or a library lacks is told as that, and is no failure of a GEMM."""

import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from tests.doubles import NumpyDevice, NumpyKernel, device_with
from tests.running import run_case
from xconform.conformance.performance.thresholds import DEFAULTS, threshold
from xconform.devices import Unavailable, registry
from xconform.devices.pytorch import toolchain
from xconform.kernels import Capability


def forget():
    for trial in (toolchain.triton_fault, toolchain.cpp_fault, registry._torch_fault):
        trial.cache_clear()


@pytest.fixture(autouse=True)
def _untried():
    forget()
    yield
    forget()


def test_triton_is_tried_once_and_its_compiler_is_quoted(monkeypatch):
    pytest.importorskip("triton")
    tries = []

    def run(place):
        tries.append(
            os.write(2, b"main.cpp:9:10: fatal error: level_zero/ze_api.h: No such file\n")
        )
        raise RuntimeError("Command '['g++', 'main.cpp']' returned non-zero exit status 1")

    trial = SimpleNamespace(run=run)
    monkeypatch.setitem(sys.modules, "xconform.devices.pytorch.triton.trial", trial)
    told = [toolchain.triton_fault(torch.device("xpu", 0)) for _ in range(2)]
    assert len(tries) == 1
    assert "(fatal error: level_zero/ze_api.h: No such file)" in told[1]
    assert "libze-dev" in told[1]


def test_missing_headers_of_python_are_named(monkeypatch, tmp_path):
    if reason := toolchain.cpp_fault():
        pytest.skip(reason)
    forget()
    monkeypatch.setattr(toolchain, "sysconfig", SimpleNamespace(get_path=lambda name: tmp_path))
    assert "Python.h" in toolchain.cpp_fault()


def test_on_windows_the_compiler_is_cl(monkeypatch, tmp_path):
    monkeypatch.setattr("torch._inductor.cpp_builder._IS_WINDOWS", True)
    monkeypatch.setattr(toolchain, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    cause, _, cure = toolchain.cpp_fault().rpartition("). ")
    assert "cl" in cause.split("(")[1].split()
    assert "Developer Command Prompt" in cure


def test_an_old_torch_gets_one_line(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.4.1+cu121")
    with pytest.raises(
        Unavailable, match=r"^torch 2.4.1\+cu121 is too old: xconform needs 2\.\d+ "
    ):
        registry.open_device("cpu")


def test_a_nightly_of_the_oldest_torch_is_taken(monkeypatch):
    monkeypatch.setattr(torch, "__version__", f"{registry.OLDEST_TORCH}.0a0+git1234")
    assert registry._torch_fault() is None


def test_the_oldest_torch_is_the_one_that_the_package_asks_for(pytestconfig):
    project = (pytestconfig.rootpath / "pyproject.toml").read_text("utf-8")
    assert f'"torch>={registry.OLDEST_TORCH}",' in project


def test_the_doubles_are_held_to_no_speed(pytestconfig):
    file = pytestconfig.rootpath / "tests" / "vendors" / "any_speed.toml"
    assert not any(threshold(name, "xpu", file) for name in DEFAULTS)


def test_a_buffer_that_the_device_will_not_allocate_is_no_wrong_product():
    class SmallBuffers(NumpyDevice):
        facts = replace(NumpyDevice.facts, memory=2**40)

        def allocate(self, dtype, count):
            if count * dtype.itemsize >= 2**31:
                raise MemoryError("no block of that size")
            return super().allocate(dtype, count)

    record = run_case("gemm.huge", SmallBuffers())
    assert record.status == "unsupported"
    assert "does not allocate its operands" in record.message


def reinterprets(self, call, name):
    return NumpyKernel.load(self, call, name) * (1 + (call.a.dtype != call.b.dtype))


@pytest.mark.parametrize(("load", "status"), [(NumpyKernel.load, "pass"), (reinterprets, "fail")])
def test_a_kernel_that_promotes_must_give_the_right_product(load, status):
    promoting = Capability(promotes=True)
    device = device_with(load=load, validate=lambda *_: None, capability_for=lambda *_: promoting)
    assert run_case("gemm.errors", device).status == status
    assert "promotes" in promoting.limits()
