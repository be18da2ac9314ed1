"""Results name the libraries under torch, with their versions, and none that is not known."""

import ctypes
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from xconform.devices.cpu import CpuDevice
from xconform.devices.pytorch import versions

MKL = "  - Intel(R) oneAPI Math Kernel Library Version 2024.2-Product Build 20240605 for Intel(R)\n"
ONEDNN = "  - Intel(R) MKL-DNN v3.12.0 (Git Hash 80afa71)\n"


def test_the_cpu_names_torch_first_and_then_what_it_was_built_with():
    device = CpuDevice()
    found = device.facts.versions
    device.close()
    assert next(iter(found)) == "torch"
    assert ("mkl" in found) == torch.backends.mkl.is_available()
    assert ("onednn" in found) == torch.backends.mkldnn.is_available()


@pytest.mark.parametrize(
    ("config", "folder", "expected"),
    [
        (MKL + ONEDNN + "BLAS_INFO=mkl", "torch/lib", {"mkl": "2024.2", "onednn": "3.12.0"}),
        (ONEDNN + "BLAS_INFO=open", "torch/lib", {"openblas": "0.3.30", "onednn": "3.12.0"}),
        ("BLAS_INFO=open", "torch.libs", {"openblas": "0.3.30"}),
        ("BLAS_INFO=open", "numpy.libs", {}),
        ("BLAS_INFO=accelerate", "numpy.libs", {}),
    ],
)
def test_only_torchs_own_blas_is_named(monkeypatch, config, folder, expected):
    file = Path(torch.__file__).resolve().parent.parent / folder / "libopenblas.so.0"
    loaded = [{"filepath": str(file), "internal_api": "openblas", "version": "0.3.30"}]
    monkeypatch.setattr(torch.__config__, "show", lambda: config)
    monkeypatch.setattr(versions, "threadpool_info", lambda: loaded)
    assert versions.cpu_libraries() == expected


@pytest.mark.parametrize(("status", "expected"), [(0, {"cublas": "13.1.2"}), (7, {})])
def test_cublas_is_asked_for_its_own_version(monkeypatch, status, expected):
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_int))
    def get_property(kind, value):
        value[0] = (13, 1, 2)[kind]
        return status

    def load(name):
        assert name in ("libcublasLt.so.13", "cublasLt64_13.dll")
        return SimpleNamespace(cublasLtGetProperty=get_property)

    monkeypatch.setattr(torch, "version", SimpleNamespace(cuda="13.0", hip=None))
    monkeypatch.setattr(ctypes, "CDLL", load)
    assert versions.cuda_libraries() == expected


def test_a_cublas_that_cannot_be_loaded_is_left_out(monkeypatch):
    monkeypatch.setattr(torch, "version", SimpleNamespace(cuda="0.0", hip=None))
    assert versions.cuda_libraries() == {}


def test_rocm_names_hipblaslt_where_torch_tells_it(monkeypatch):
    monkeypatch.setattr(torch, "version", SimpleNamespace(cuda=None, hip="7.1"))
    monkeypatch.setattr(torch._C, "_cuda_getHipblasltVersion", lambda: 10203, raising=False)
    assert versions.cuda_libraries() == {"hipblaslt": "1.2.3"}
    monkeypatch.delattr(torch._C, "_cuda_getHipblasltVersion")
    assert versions.cuda_libraries() == {}
