"""How many processes share a device."""

import os
import subprocess
from contextlib import suppress

_MOST, _MIB_EACH = 12, 6000  # a worker comes to hold 3 to 6 GB
_ON_THE_HOST = ("onnxruntime", "ggml", "executorch")


def workers() -> int:
    """In the run that this process works for."""
    return int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))


def usual_workers(device: str) -> int:
    """When the command line does not say: one, unless it is known to take more.

    This imports no backend.
    """
    cores = os.cpu_count() or 1
    name, _, index = (part.strip() for part in device.lower().partition(":"))
    if name == "cpu" or (name in _ON_THE_HOST and index in ("", "0")):
        return min(cores, 2)
    if name == "cuda":
        asked = ["nvidia-smi", "--query-gpu=compute_mode,memory.free", "--format=csv,noheader"]
        with suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
            gpus = subprocess.check_output(asked, text=True, timeout=30).splitlines()
            room = min(int(x.split()[1]) // _MIB_EACH * x.startswith("Default") for x in gpus)
            return max(min(cores, room, _MOST), 1)
    return 1
