"""Fills Inductor's disk cache from other processes, since one compiles a problem at a time."""

import atexit
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

import psutil

from xconform.devices.memory import usable_memory
from xconform.devices.sharing import usable_cores
from xconform.kernels import Problem

_MEMORY = 4 * 2**30  # for torch and nvcc, in each process
_COMPILE = """
import pickle, sys
from xconform.devices.registry import open_device
device, problem = open_device(sys.argv[1]), pickle.loads(bytes.fromhex(sys.argv[3]))
kernel = next(kernel for kernel in device.kernels() if kernel.name == sys.argv[2])
kernel.launch(problem.unguarded_call(device.allocate))
"""


def precompile(device: str, kernel: str, problems: Sequence[Problem]) -> None:
    """Start on as many as this machine has room for. A failure shows when its case compiles."""
    memory = min(psutil.virtual_memory().available, usable_memory() - _MEMORY)  # less our own
    room = min(len(usable_cores()) // 2, memory // _MEMORY)
    for problem in problems[: room if room > 1 else 0]:
        helper = subprocess.Popen(
            [sys.executable, "-c", _COMPILE, device, kernel, pickle.dumps(problem).hex()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
        )
        atexit.register(_stop, helper)


def _stop(helper: subprocess.Popen[bytes]) -> None:
    if helper.poll() is None:
        with suppress(psutil.Error):
            parent = psutil.Process(helper.pid)
            for process in [*parent.children(recursive=True), parent]:
                process.kill()
