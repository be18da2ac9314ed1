"""ggml, the library under llama.cpp. The index picks a back end, and 0 is the CPU's."""

import inspect
from ctypes import c_size_t
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from xconform.devices import Device, Unavailable, Unsupported
from xconform.devices.fences import host_memory
from xconform.devices.runtimes.alone import ggml as alone
from xconform.devices.runtimes.alone.ggml import Backend, Buffer, Graph, Tensor
from xconform.devices.runtimes.ggml_streams import GgmlStreams
from xconform.devices.runtimes.host import host_facts, threads
from xconform.kernels import Arithmetic, Capability, DType, Kernel, Layout, Pace
from xconform.kernels.capability import COLUMNS, ROWS
from xconform.kernels.dtypes import MOST_USED, Array

_KINDS = {1: "discrete", 2: "integrated"}
_DENSE = Capability(
    name="mul_mat",
    layouts={"out": ("row-major",)},
    calls=("batch", "broadcast", "out=", "matmul", "linear"),
    outputs=(DType.F32,),
)
_WIDENED = replace(_DENSE, layouts=dict.fromkeys(("a", "out"), ("row-major",)))
_BLOCKS = ("f32 activations", "groups of 32", "no zero points", "negative scales")
_QUANTIZED = {
    dtype: Capability(name="mul_mat", layouts={"a": ROWS, "q": ("row-major",)}, calls=calls)
    for dtype, calls in ((DType.W4A16, (*_BLOCKS, "added zero points")), (DType.W8A16, _BLOCKS))
}
_GROUPED = Capability(
    name="mul_mat_id",
    layouts={"a": ROWS, "b": COLUMNS, "offsets": ("row-major",)},
    calls=("ragged in M", "group sizes that 16 does not divide", "groups that start off 16 bytes"),
)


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
        self.paths = [MulMat(self, family, widen) for widen in (False, True)]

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

    def synchronize(self) -> None:
        for queue in self.queues:
            queue.synchronize()

    def kernels(self) -> list["MulMat"]:
        return self.paths

    def libraries(self) -> list[Path]:
        return sorted(Path(str(alone.library())).parent.glob("libggml*"))


class MulMat(Kernel):
    """One node on one back end. There is no scheduler, so nothing falls back to the CPU."""

    def __init__(self, device: GgmlDevice, family: str, widen: bool) -> None:
        self.device, self.name, self.widen = device, family + "-f32-activations" * widen, widen

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if self.widen:
            return _WIDENED if operation == "dense" and dtype in (DType.F16, DType.BF16) else None
        listed = {"dense": dict.fromkeys(MOST_USED, _DENSE), "quantized": _QUANTIZED}
        return {**listed, "grouped": {DType.F32: _GROUPED}}.get(operation, {}).get(dtype)

    def refuses(self, problem: Any) -> str | None:
        if reason := super().refuses(problem):
            return reason
        if len(problem.batch) > 2 or problem.a.shape[:-2] != problem.batch:
            return "mul_mat has two batch dimensions, and broadcasts only B"
        quantized = problem.operation == "quantized"
        for x in [problem.a] + ([] if quantized else [problem.b.transposed()]):
            if x.strides[-1] != 1 or not x.strides[-2] or x.overlaps or x.span < x.size:
                return "ggml needs unit strides along K, and elements that share no memory"
        if 0 in getattr(problem, "b", problem.out).shape[:-2] or (quantized and not problem.k):
            return None  # making the node is what fails, so supports_op cannot be asked
        with alone.context() as scope:
            for node in alone.nodes(scope, self.widen, *_operands(problem)):
                if not alone.load().backend_dev_supports_op(self.device.backend.device, node):
                    return "the back end's supports_op refuses it"
        return None

    def launch(self, call: Any, stream: Any = None) -> None:
        problem, backend = call.problem, self.device.backend
        if not call.prepared:
            constants = (name for name, x in problem.operands.items() if x.constant)
            packed = None
            if held := {name: self._read(getattr(call, name)) for name in constants}:
                packed = backend.put(
                    *alone.blocks(**held) if "q" in held else [alone.experts(**held)]
                )
            operands = _operands(problem, call, packed)
            call.prepared = Graph(backend, self.widen, _tensor(call.out, call.out), *operands)
        (stream or backend).launch(call.prepared)

    def _read(self, view: Any) -> Array:
        flat = np.empty(view.offset + view.span, view.dtype.numpy)
        self.device.download(view.buffer, flat)
        return np.asarray(view.over(flat))

    def script(self, problem: Any) -> str:
        call = f"multiply({self.device.index}, {threads()}, {self.widen}, **operands)"
        return f"{inspect.getsource(alone)}\n\ndef product(**operands):\n    {call}\n"

    def arithmetic(self, dtype: DType) -> Arithmetic:
        standard = Arithmetic.standard(dtype)
        if dtype in _QUANTIZED:
            return replace(standard, keeps_activations=False, known_step=True)
        flushes = self.name == "vulkan" and dtype is DType.F32  # as Vulkan allows by default
        return replace(standard, subnormals=False) if flushes else standard

    def pace(self, dtype: DType) -> Pace:
        gflops = {"cpu": 1.5, "software": 0.3}.get(self.device.facts.kind, 2000)
        return Pace(gflops=gflops, launch=0.0005 if self.device.facts.kind == "cpu" else 0.004)


@cache
def _name(dtype: DType) -> str:
    return dtype.numpy.name


def _tensor(layout: Layout, like: Any) -> Tensor:
    size = like.dtype.itemsize
    strides, buffer = [step * size for step in layout.strides], getattr(like, "buffer", None)
    return Tensor(_name(like.dtype), layout.shape, strides, layout.offset * size, buffer)


def _operands(problem: Any, call: Any = None, packed: Tensor | None = None) -> list[Tensor]:
    """The sources of the node. Without a call they have no memory, which `supports_op` allows."""
    source, kinds = call or problem, vars(call) if call else problem.operands
    a = _tensor(source.a, kinds["a"])
    if problem.operation == "quantized":
        kind = f"Q4_{int(bool(problem.zeros))}" if problem.middle else "Q8_0"
        row = problem.k // 32 * alone.TYPES[kind][2]
        return [packed or Tensor(kind, (problem.n, problem.k), (row, 1)), a]
    weights = _tensor(source.b.transposed(), kinds["b"])
    if problem.operation == "grouped":
        return [weights, alone.by_row(a), packed or Tensor("int32", (problem.m, 1), (4, 4))]
    return [weights, a]
