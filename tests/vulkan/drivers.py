"""Where tests/vulkan/install.sh puts the software drivers and tools."""

import importlib.util
import os
from pathlib import Path

import pytest

from tests.running import ROOT

TOOLS = Path(os.environ.get("XCONFORM_TOOLS", ROOT / ".tools")) / "vulkan"
_SHARED = {"debian": Path("/usr/share"), "conda-forge": TOOLS / "share"}


def need(found, what):
    """CI must test the real thing; elsewhere it is optional."""
    if not found:
        end = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        end(f"{what} is missing: pip install '.[vulkan]' and run tests/vulkan/install.sh")
    return found


def tool(path):
    need((TOOLS / path).exists(), path)
    return TOOLS / path


def lavapipe(source):
    """The variables that select Debian's lavapipe, or conda-forge's with cooperative matrix."""
    need(importlib.util.find_spec("vulkan"), "the vulkan package")
    manifests = sorted(_SHARED[source].glob("vulkan/icd.d/lvp_icd*.json"))
    return {"VK_DRIVER_FILES": os.pathsep.join(map(str, need(manifests, f"{source}'s lavapipe")))}


def validation(log):
    """The variables that turn the Khronos layer on, with its synchronization checks."""
    settings = {
        "VALIDATE_SYNC": "1",
        "SYNCVAL_SHADER_ACCESSES_HEURISTIC": "1",  # without it, races between shaders go unseen
        "REPORT_FLAGS": "error,warn,info",  # the layer announces itself as information
        "DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG",
        "LOG_FILENAME": str(log),
    }
    return {
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_PATH": str(tool("share/vulkan/explicit_layer.d")),
        "LD_LIBRARY_PATH": str(tool("lib")),
    } | {f"VK_KHRONOS_VALIDATION_{name}": value for name, value in settings.items()}
