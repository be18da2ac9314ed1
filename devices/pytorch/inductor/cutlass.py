"""Finds the CUTLASS sources, which torch's wheel lacks, and a compiler for them."""

import os
import shutil
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

_VARIABLE = "TORCHINDUCTOR_CUTLASS_DIR"
# Where a checkout, which Inductor expects, has each folder of the nvidia-cutlass package.
_LINKS = {
    "python/cutlass_library": "cutlass_library",
    "python/cutlass_cppgen": "cutlass_cppgen",
    "python/pycute": "pycute",
    "include": "cutlass_library/source/include",
    "tools": "cutlass_library/source/tools",
}


@cache
def cutlass_missing(device_type: str) -> str | None:
    """Why Inductor cannot build a CUTLASS kernel here, or None."""
    given = os.environ.get(_VARIABLE)
    if given and not (Path(given) / "python").is_dir():
        return f"{_VARIABLE} does not name a checkout of CUTLASS"
    if device_type == "xpu":
        if not given:
            return f"it needs a checkout of sycl-tla in {_VARIABLE}"
        return None if shutil.which("icpx") or "ONEAPI_ROOT" in os.environ else "it needs icpx"
    if not (given or _package()):
        return (
            f"it needs the CUTLASS sources: pip install nvidia-cutlass==4.2.0.0, or set {_VARIABLE}"
        )
    compilers = ("nvcc", os.environ.get("CUDACXX"), f"{os.environ.get('CUDA_HOME')}/bin/nvcc")
    return None if any(map(shutil.which, filter(None, compilers))) else "it needs nvcc"


def cutlass_checkout(scratch: Path) -> Path:
    """The user's checkout, or one of links under `scratch` to the installed package."""
    package = _package()
    if os.environ.get(_VARIABLE) or not package:
        return Path(os.environ[_VARIABLE])
    checkout = scratch.joinpath("xconform-cutlass", *package.parts[1:])
    (checkout / "python").mkdir(parents=True, exist_ok=True)
    for link, folder in _LINKS.items():
        with suppress(FileExistsError):  # from an earlier run, or another worker
            (checkout / link).symlink_to(package / folder, target_is_directory=True)
    return checkout


def _package() -> Path | None:
    try:
        return Path(str(metadata.distribution("nvidia-cutlass").locate_file(""))).resolve()
    except metadata.PackageNotFoundError:
        return None
