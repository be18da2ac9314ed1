"""Tries once whether this machine can build a kernel at all, so that no GEMM is blamed for it."""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

from xconform.devices.files import describe
from xconform.kernels import DType

_TRITON_PACKAGES = {
    "xpu": "triton-xpu, from the index that your torch came from",
    "npu": "triton-ascend",
}
_TRITON_NEEDS = {
    "xpu": "a C++ compiler (set CXX), Python's headers and Level Zero's (libze-dev)",
    "npu": "a C++ compiler (set CC), Python's headers and CANN's bishengir-compile",
}
_USUAL_NEEDS = "a C compiler (set CC) and Python's headers (python3-dev)"
_TRIAL = "xconform.devices.pytorch.triton.trial"
# NVIDIA's, AMD's, Intel's, and what Ascend's compiler gives to the cube cores.
_MATRIX_INSTRUCTIONS = re.compile(
    r"mma\.sync|wgmma\.mma|tcgen05\.mma|v_mfma|v_wmma|dpas|linalg\.matmul"
)


def triton_missing(device_type: str) -> str:
    usual = "triton-windows" if sys.platform == "win32" else "triton"
    return f"Triton is not installed: pip install {_TRITON_PACKAGES.get(device_type, usual)}"


@cache
def triton_fault(place: torch.device) -> str | None:
    """Why Triton cannot run even a kernel that stores one number, with the cure."""
    if not find_spec("triton"):
        return triton_missing(place.type)
    cause = _cause(lambda: import_module(_TRIAL).run(place))
    needs = _TRITON_NEEDS.get(place.type, _USUAL_NEEDS)
    return cause and f"Triton cannot start ({cause}). It needs a build for this device, {needs}"


class Dot(NamedTuple):
    """What Triton makes of a product in one dtype, on one device."""

    fault: str | None
    """Why it cannot compile one."""
    on_matrix_units: bool = False


@cache
def triton_dot(place: torch.device, dtype: DType) -> Dot:
    """Triton leaves out some units that the hardware has, such as all of NVIDIA's before Ampere."""
    if fault := triton_fault(place):
        return Dot(fault)
    code = list[str]()
    if cause := _cause(lambda: code.append(import_module(_TRIAL).dot_code(place, dtype))):
        return Dot(f"Triton compiles no product in {dtype} for this device ({cause})")
    return Dot(None, bool(_MATRIX_INSTRUCTIONS.search(code[0])))


def is_from_triton(error: BaseException) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(x.f_globals.get("__name__", "").partition(".")[0] == "triton" for x in frames)


@cache
def cpp_fault() -> str | None:
    """Why Inductor cannot build C++ for the host, with the cure."""
    windows = "On Windows that is cl: run from a Developer Command Prompt of Visual Studio"
    cure = windows if sys.platform == "win32" else "Install g++ and python3-dev, or set CXX"
    cause = _cause(_preprocess)
    return cause and f"it needs a C++ compiler and Python's headers ({cause}). {cure}"


def _preprocess() -> None:
    from torch._inductor.cpp_builder import get_cpp_compiler

    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "trial.cpp")).write_text("#include <Python.h>\n#include <vector>\n")
        command = [get_cpp_compiler(), "-E", f"-I{sysconfig.get_path('include')}", str(source)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def _cause(trial: Callable[[], object]) -> str | None:
    """Why `trial` raises. A compiler tells that to stderr: the exception has only its command."""
    with tempfile.TemporaryFile() as said:
        stderr = os.dup(2)
        os.dup2(said.fileno(), 2)
        try:
            trial()
        except Exception as error:
            said.seek(0)
            told = re.search(r"(?:fatal )?error\b.*", said.read().decode(errors="replace"))
            return (told[0].strip() if told else describe(error))[:200]
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
    return None
