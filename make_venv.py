"""Makes .venv for `make`, around the torch that is there. An old Python can read this file.

usage: python make_venv.py DEVICES TORCH EXTRAS ORIGIN

Unless the user has chosen it, which make's ORIGIN tells, TORCH is installed only where no vendor's
build is needed and no torch that serves is there. Nothing is ever installed outside .venv.
"""

import json
import os
import re
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

OLDEST_PYTHON, OLDEST_TORCH = (3, 11), (2, 11)
VENV = Path(".venv")
PYTHON = VENV / "bin" / "python"
HOW_TO_GET = {
    "xpu": "pip install torch --index-url https://download.pytorch.org/whl/xpu",
    "rocm": "the command for ROCm at https://pytorch.org/get-started/locally/",
    "npu": "pip install torch torch-npu --extra-index-url https://download.pytorch.org/whl/cpu",
}
_TOOLS = {"pytest": "pytest", "ruff": "ruff", "mypy": "mypy", "import-linter": "lint-imports"}
# It does not import torch, which fails beside torch-npu unless CANN is set up.
_SURVEY = """
import importlib.util as find, json, os, runpy, site
spec = find.find_spec("torch")
torch = runpy.run_path(os.path.join(os.path.dirname(spec.origin), "version.py")) if spec else {}
builds = {"npu": find.find_spec("torch_npu"), "xpu": torch.get("xpu"), "rocm": torch.get("hip")}
build = next((name for name in builds if builds[name]), "cuda" if torch.get("cuda") else "cpu")
folders = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
print(json.dumps([torch.get("__version__", ""), build, bool(find.find_spec("triton")), folders]))
"""


class Stack(NamedTuple):
    """What one Python has."""

    torch: str
    """Its version, or empty."""
    build: str
    has_triton: bool
    folders: "list[str]"

    def serves(self, build: str) -> bool:
        version = tuple(map(int, re.findall(r"\d+", self.torch)[:2]))
        # An AMD GPU may be out of sight, as it is under WSL.
        is_right = build in ("", self.build) or (build, self.build) == ("cuda", "rocm")
        return version >= OLDEST_TORCH and is_right


def stack_of(python: "Path | str") -> Stack:
    return Stack(*json.loads(subprocess.check_output([str(python), "-P", "-c", _SURVEY])))


def build_for(devices: str) -> str:
    """The build of torch that they need, or empty if any will do. torch calls AMD's GPUs cuda."""
    names = re.split(r"[\s,:]+", devices.lower())
    is_amd = os.path.exists("/dev/kfd") and not os.path.exists("/dev/nvidiactl")
    needed = {"xpu": "xpu", "npu": "npu", "cuda": "rocm" if is_amd else "cuda"}
    return next((needed[name] for name in names if name in needed), "")


def pip(*words: str) -> None:
    if subprocess.call([str(PYTHON), "-m", "pip", "install", "--quiet", *words]):
        sys.exit(1)  # pip has said why


def main(devices: str, torch: str, extras: str, origin: str = "file") -> None:
    if sys.version_info < OLDEST_PYTHON:
        own = sys.version.split()[0]
        sys.exit(f"xconform needs Python 3.11 or later, not {own}: try make PYTHON=python3.12")
    build, outer = build_for(devices), stack_of(sys.executable)
    inner = stack_of(PYTHON) if PYTHON.exists() else None
    if inner and inner.torch and not inner.serves(build):
        sys.exit(f".venv has torch {inner.torch}, which cannot run {devices}: delete .venv")
    if not (inner and inner.torch):
        is_chosen = origin != "file"
        shares = outer.serves(build) and not is_chosen
        if shares and any(Path(x, "xconform", "kernels").is_dir() for x in outer.folders):
            sys.exit(f"{sys.executable} has an xconform of its own: run that, or uninstall it")
        if build in HOW_TO_GET and not (shares or is_chosen):
            needs = f"{devices} needs a build of torch 2.11 or later for {build}"
            sys.exit(f"{needs}. Install it for {sys.executable} with {HOW_TO_GET[build]}")
        venv.create(VENV, symlinks=True, with_pip=True)
        if shares:
            lines = "".join(f"import site; site.addsitedir({x!r})\n" for x in outer.folders)
            Path(stack_of(PYTHON).folders[0], "outer.pth").write_text(lines, "utf-8")
        else:
            pip(torch)
    found, names = stack_of(PYTHON), extras.split(",")
    # PyPI's triton has the same files as each vendor's, and would overwrite or hide them.
    if found.has_triton or found.build in HOW_TO_GET:
        names = [name for name in names if name != "triton"]
    pip("--editable", f".[{','.join(filter(None, names))}]")
    # For a tool that the outer Python has, pip has written no command into .venv.
    for tool in (x for x in _TOOLS if not (PYTHON.parent / _TOOLS[x]).exists()):
        asked = f"from importlib.metadata import version; print(version({tool!r}))"
        done = subprocess.run([str(PYTHON), "-c", asked], capture_output=True, text=True)
        if not done.returncode:
            pip("--ignore-installed", "--no-deps", f"{tool}=={done.stdout.strip()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
