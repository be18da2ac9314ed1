"""ggml, the library under llama.cpp. The index picks a back end, and 0 is the CPU's."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_size_t
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from xconform.devices import Device, Unavailable, Unsupported
from xconform.devices.fences import host_memory
from xconform.devices.runtimes.alone import ggml as alone
from xconform.devices.runtimes.alone.ggml import Backend, Buffer
from xconform.devices.runtimes.ggml_kernel import MulMat, RepackedMulMat
from xconform.devices.runtimes.ggml_streams import GgmlStreams
from xconform.devices.runtimes.host import host_facts, threads
from xconform.kernels import DType
from xconform.kernels.dtypes import Array

_KINDS = {1: "discrete", 2: "integrated"}


class GgmlDevice(Device):
    type = "ggml"

    def __init__(self, index: int = 0) -> None:
        super().__init__(index)
        if not alone.library():
            raise Unavailable(
                "libggml is not found: install conda-forge's llama.cpp, or build ggml as shared "
                "libraries, and set XCONFORM_GGML to that folder"
            )
        ggml = alone.load()
        names = [ggml.backend_dev_name(device).decode() for device in alone.devices()]
        if index >= len(names):
            raise Unavailable(f"there is no ggml:{index}, only {', '.join(names)}")
        self.variants, self.backend = len(names), Backend(index, threads())
        device, total = self.backend.device, c_size_t()
        ggml.backend_dev_memory(device, c_size_t(), total)
        facts = host_facts(names[index], {"ggml": ggml.version().decode()})
        name = ggml.backend_dev_description(device).decode().strip()
        kind: Any = (
            "software" if "llvmpipe" in name else _KINDS.get(ggml.backend_dev_type(device), "cpu")
        )
        # Such as the Vulkan features that it found, which choose its shaders.
        said = "".join(x.decode().partition("|")[2] for x in ggml.said if name.encode() in x)
        details = {"features": said.splitlines()[0].strip()} if said else {}
        memory = total.value or facts.memory
        if kind in ("cpu", "software"):
            memory = min(memory, facts.memory)
        self.facts = replace(facts, name=name, kind=kind, memory=memory, details=details)
        self.queues = [self.backend]
        self.streams = GgmlStreams.of(index, self.queues)
        family = ggml.backend_reg_name(self.backend.registry).decode().lower()
        self.paths = [MulMat(self, self.backend, family, widen) for widen in (False, True)]
        if (repacked := RepackedMulMat(self, self.backend, family)).is_built():
            self.paths.append(repacked)

    def allocate(self, dtype: DType, count: int) -> Buffer:
        return self.backend.allocate(count * dtype.itemsize)

    def allocate_fenced(self, dtype: DType, count: int) -> Buffer:
        if not alone.load().backend_buft_is_host(self.backend.memory):
            raise Unsupported("the back end's buffers are not the host's memory")
        memory = np.frombuffer(host_memory(size := count * dtype.itemsize), np.uint8)
        return Buffer(
            alone.load().backend_cpu_buffer_from_ptr(memory.ctypes.data, size), size, memory
        )

    def upload(self, buffer: Buffer, data: Array, start: int = 0) -> None:
        self.backend.synchronize()
        buffer.copy(np.ascontiguousarray(data), start * data.itemsize)

    def download(self, buffer: Buffer, data: Array, start: int = 0) -> None:
        self.backend.synchronize()
        buffer.copy(data, start * data.itemsize, back=True)

    @contextmanager
    def using_threads(self, count: int) -> Iterator[None]:
        before = self.backend.threads
        try:
            self.backend.set_threads(count)
            with super().using_threads(count):
                yield
        finally:
            self.backend.set_threads(before)

    def synchronize(self) -> None:
        for queue in self.queues:
            queue.synchronize()

    def kernels(self) -> list[MulMat]:
        return self.paths

    def libraries(self) -> list[Path]:
        return sorted(Path(str(alone.library())).parent.glob("libggml*"))
