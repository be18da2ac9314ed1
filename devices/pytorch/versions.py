"""The versions of the libraries that torch leaves its products to, where they can be asked.

Intel's GPUs are missing: their oneDNN is built apart from the CPU's, at a version of its own, and
torch reports only the CPU's.
"""

import ctypes
import re
import sys
from pathlib import Path

import torch
from threadpoolctl import threadpool_info

_IN_CONFIG = {
    "mkl": r"Math Kernel Library Version (\d[\d.]*)",
    "onednn": r"(?:MKL-DNN|oneDNN) v(\d[\d.]*)",
}
_MAJOR_MINOR_PATCH = (0, 1, 2)  # CUDA's libraryPropertyType


def cpu_libraries() -> dict[str, str]:
    """The BLAS and oneDNN."""
    config = torch.__config__.show()
    found = {name: re.search(pattern, config) for name, pattern in _IN_CONFIG.items()}
    versions = {name: match[1] for name, match in found.items() if match}
    if "BLAS_INFO=open" not in config:
        return versions
    # NumPy loads an OpenBLAS of its own, so only one that comes with torch is known to be torch's.
    home = Path(torch.__file__).resolve().parent
    for library in threadpool_info():
        bundled = Path(library["filepath"]).parent in (home / "lib", home.with_name("torch.libs"))
        if bundled and library["internal_api"] == "openblas" and library["version"]:
            return {"openblas": library["version"], **versions}
    return versions


def cuda_libraries() -> dict[str, str]:
    """cuBLAS, or on ROCm the hipBLASLt that torch was built with."""
    if torch.version.hip:
        number = getattr(torch._C, "_cuda_getHipblasltVersion", int)()  # older builds lack it
        parts = (number // 10000, number // 100 % 100, number % 100)
        return {"hipblaslt": ".".join(map(str, parts))} if number else {}
    if not (library := cublaslt()):
        return {}
    numbers = [ctypes.c_int() for _ in _MAJOR_MINOR_PATCH]
    for kind, part in zip(_MAJOR_MINOR_PATCH, numbers, strict=True):
        if library.cublasLtGetProperty(kind, ctypes.byref(part)):
            return {}
    return {"cublas": ".".join(str(part.value) for part in numbers)}


def cublaslt() -> ctypes.CDLL | None:
    """Asked for by the name under which torch has loaded it, the loader gives that very library."""
    major = str(torch.version.cuda).partition(".")[0]
    name = f"cublasLt64_{major}.dll" if sys.platform == "win32" else f"libcublasLt.so.{major}"
    try:
        return ctypes.CDLL(name)
    except OSError:  # it is linked statically
        return None
