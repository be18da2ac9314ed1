"""How many processes share a device."""

import os
import subprocess
from contextlib import suppress

import psutil

from xconform.devices.memory import limits, usable_memory

_MOST, _MIB_EACH = 15, 5000  # on an H200, 12 workers peaked at 50 GB together
_HOST_BYTES_EACH = 3 * 2**30  # torch, the operands and references, and a sandbox process
_ON_THE_HOST = ("onnxruntime", "ggml", "executorch", "mlx")


def usable_cores() -> list[int]:
    """Those that this process may run on, which in a container or a batch job are not all."""
    process = psutil.Process()
    has_affinity = hasattr(process, "cpu_affinity")  # macOS has none
    return list(process.cpu_affinity() if has_affinity else range(psutil.cpu_count() or 1))


def workers() -> int:
    """In the run that this process works for."""
    return int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))


def usual_workers(device: str) -> int:
    """When the command line does not say: one, unless it is known to take more.

    This imports no backend.
    """
    name, _, index = (part.strip() for part in device.lower().partition(":"))
    if name == "cpu" or (name in _ON_THE_HOST and index in ("", "0")):
        wanted = 2
    elif name == "cuda":
        wanted = min(_room_on_nvidia(), _MOST)
    else:
        return 1
    return max(min(wanted, len(usable_cores()), usable_memory() // _HOST_BYTES_EACH), 1)


def malloc_settings() -> dict[str, str]:
    """glibc's variables for a worker, by which it keeps the memory that it frees.

    Asking the system anew takes a quarter of a worker's time. But a heap that has held huge
    operands does not shrink again, and would use up a limit, so under one large blocks go back.
    """
    if limits():
        largest = 2**25  # the most that every glibc accepts
        return {"MALLOC_MMAP_THRESHOLD_": str(largest), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
    return {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def _room_on_nvidia() -> int:
    """How many workers fit on the fullest GPU. None do if one admits a single process."""
    asked = ["nvidia-smi", "--query-gpu=compute_mode,memory.free", "--format=csv,noheader"]
    with suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
        gpus = subprocess.check_output(asked, text=True, timeout=30).splitlines()
        if all(gpu.startswith("Default") for gpu in gpus):
            return min(int(gpu.split()[1]) for gpu in gpus) // _MIB_EACH
    return 0
