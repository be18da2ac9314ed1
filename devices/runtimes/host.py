"""What the plugins share whose runtime takes its operands from the host's memory."""

import inspect
import os
import platform
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from xconform.devices import Device, Facts
from xconform.devices.device import untried_cpu
from xconform.devices.fences import host_memory
from xconform.devices.memory import usable_memory
from xconform.devices.sharing import usable_cores
from xconform.kernels import Call, DType, Kernel
from xconform.kernels.dtypes import Array, bits

_ALIGNMENT = 64


def threads() -> int:
    """A worker's share of the cores, which runtimes do not read by themselves."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(given), 1) if given.isdecimal() else len(usable_cores())


def _processor() -> str:
    """On Linux, `platform` knows only the architecture."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text("utf-8").splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def host_facts(driver: str, versions: dict[str, str]) -> Facts:
    name, memory = _processor(), usable_memory()
    cores = os.cpu_count() or 1
    return Facts(name, driver, "cpu", cores, memory, versions=versions, untried=untried_cpu())


class HostDevice(Device):
    """Its buffers are NumPy arrays, and every call returns when it is done."""

    paths: Sequence[Kernel]

    def allocate(self, dtype: DType, count: int) -> Array:
        size = count * dtype.itemsize
        raw = np.empty(size + _ALIGNMENT, np.uint8)
        return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype.numpy)

    def allocate_fenced(self, dtype: DType, count: int) -> Array:
        return np.frombuffer(host_memory(count * dtype.itemsize), dtype.numpy)

    def upload(self, buffer: Array, data: Array, start: int = 0) -> None:
        bits(buffer)[start : start + data.size] = bits(data)

    def download(self, buffer: Array, data: Array, start: int = 0) -> None:
        bits(data)[...] = bits(buffer)[start : start + data.size]

    def synchronize(self) -> None:
        pass

    def kernels(self) -> Sequence[Kernel]:
        return self.paths


class HostKernel(Kernel):
    alone: ModuleType
    """Its `prepare(**options, **operands)` takes NumPy arrays, and returns the launch."""

    @abstractmethod
    def options(self, problem: Any) -> dict[str, Any]: ...

    def launch(self, call: Call, stream: Any = None) -> None:
        if not call.prepared:
            views = {name: getattr(call, name) for name in call.problem.operands}
            operands = {name: view.over(view.buffer) for name, view in views.items()}
            call.prepared = self.alone.prepare(**self.options(call.problem), **operands)
        call.prepared()

    def script(self, problem: Any) -> str:
        call = f"prepare(**{self.options(problem)}, **operands)()"
        return f"{inspect.getsource(self.alone)}\n\ndef product(**operands):\n    {call}\n"
