"""ggml's products on one of its back ends, through ctypes."""

import ctypes
import os
import shutil
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# ggml_type, the elements of a block, and its bytes.
TYPES = {"float32": (0, 1, 4), "float16": (1, 1, 2), "bfloat16": (30, 1, 2), "int32": (26, 1, 4)}
TYPES |= {"Q4_0": (2, 32, 18), "Q4_1": (3, 32, 20), "Q8_0": (8, 32, 34), "int8": (24, 1, 1)}
TYPES |= {"Q5_0": (6, 32, 22), "Q5_1": (7, 32, 24), "Q2_K": (10, 256, 84), "Q3_K": (11, 256, 110)}
TYPES |= {"Q4_K": (12, 256, 144), "Q5_K": (13, 256, 176), "Q6_K": (14, 256, 210)}
_PREC_F32, _CONTEXT_BYTES, _NODES = 10, 1 << 14, 16


class _Params(Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


_C: dict[str, Any] = {"p": c_void_p, "i": c_int, "l": c_int64, "z": c_size_t, "b": c_bool}
_C |= {"s": c_char_p, "Z": POINTER(c_size_t), "P": _Params, "v": None}
_Log = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)
# Each function less its `ggml_`, with the types of its result and arguments.
_FUNCTIONS = """version:s init:pP free:vp new_tensor_1d:ppil view_4d:pppllllzzzz mul_mat:pppp
    mul_mat_id:ppppp mul_mat_set_prec:vpi new_graph_custom:ppzb build_forward_expand:vpp
    backend_load_all_from_path:vs backend_dev_count:z backend_dev_get:pz backend_dev_name:sp
    backend_dev_description:sp backend_dev_type:ip backend_dev_memory:vpZZ backend_dev_init:pps
    backend_dev_backend_reg:pp backend_dev_buffer_type:pp backend_dev_supports_op:bpp
    backend_reg_name:sp backend_reg_get_proc_address:pps backend_buft_is_host:bp
    backend_buft_alloc_buffer:ppz backend_cpu_buffer_from_ptr:ppz backend_buffer_get_base:pp
    backend_buffer_free:vp backend_tensor_alloc:ippp backend_view_init:ip
    backend_tensor_set:vppzz backend_tensor_get:vppzz backend_graph_compute_async:ipp
    backend_synchronize:vp backend_event_new:pp backend_event_free:vp backend_event_record:vpp
    backend_event_wait:vpp backend_event_synchronize:vp cast:pppi nbytes:zp log_set:vpp
    new_tensor_3d:ppilll backend_buft_name:sp"""


def library() -> Path | None:
    """In the folder XCONFORM_GGML, or else beside llama.cpp's programs or Python."""
    program = shutil.which("llama-cli")
    homes = [Path(program).resolve().parent.parent] if program else []
    given = os.environ.get("XCONFORM_GGML")
    found = (
        home / folder / name
        for home in ([Path(given)] if given else [*homes, Path(sys.prefix)])
        for folder in ("", "lib", "lib64", "bin")
        for name in ("libggml.so", "libggml.dylib")
    )
    return next(filter(Path.exists, found), None)


@cache
def load() -> Any:
    os.environ.setdefault("GGML_NO_BACKTRACE", "1")  # it would bury the assertion's text
    if not (path := library()):
        raise FileNotFoundError("set XCONFORM_GGML to the folder of libggml")
    ggml: Any = ctypes.CDLL(str(path.absolute()))
    for name, kinds in (entry.split(":") for entry in _FUNCTIONS.split()):
        function = getattr(ggml, f"ggml_{name}")
        function.restype, *function.argtypes = (_C[kind] for kind in kinds)
        setattr(ggml, name, function)
    ggml.said = []  # what the back ends log as they find their devices
    keep = _Log(lambda *x: ggml.said.append(x[1]))
    ggml.log_set(keep, None)
    if not ggml.backend_dev_count():  # a build with GGML_BACKEND_DL
        ggml.backend_load_all_from_path(bytes(path.parent))
    ggml.log_set(None, None)
    return ggml


def devices() -> list[int]:
    """The CPU first."""
    found = map(load().backend_dev_get, range(load().backend_dev_count()))
    return sorted(found, key=lambda device: load().backend_dev_type(device) != 0)


@contextmanager
def context() -> Iterator[int]:
    try:
        yield (made := load().init(_Params(_CONTEXT_BYTES, None, True)))
    finally:
        load().free(made)


class Buffer:
    def __init__(self, handle: int | None, size: int, memory: object = None) -> None:
        if not handle:
            raise MemoryError(f"ggml does not allocate {size} bytes")
        self.handle, self.size, self.memory = handle, size, memory
        self.base = load().backend_buffer_get_base(handle)
        weakref.finalize(self, load().backend_buffer_free, handle).atexit = False

    def place(self, tensor: int, start: int = 0) -> int:
        load().backend_tensor_alloc(self.handle, tensor, self.base + start)
        return tensor

    def copy(self, data: Any, start: int = 0, back: bool = False) -> None:
        with context() as scope:
            whole = self.place(load().new_tensor_1d(scope, TYPES["int8"][0], self.size))
            move = load().backend_tensor_get if back else load().backend_tensor_set
            move(whole, data.ctypes.data, start, data.nbytes)


class Tensor(NamedTuple):
    """In NumPy's order, with strides and the start in bytes. K comes last."""

    type: str
    shape: Sequence[int]
    strides: Sequence[int]
    start: int = 0
    buffer: Buffer | None = None
    is_repacked: bool = False
    """Its buffer has a layout of its own, which follows from the shape and has no views."""

    def view(self, scope: int) -> int:
        ggml, (kind, block, size) = load(), TYPES[self.type]
        if self.buffer and self.is_repacked:
            return self.buffer.place(ggml.new_tensor_3d(scope, kind, *(*self.shape[::-1], 1)[:3]))
        count = self.buffer.size // size if self.buffer else 2**40
        whole = ggml.new_tensor_1d(scope, kind, count * block)
        shape, strides = list(self.shape[::-1]), list(self.strides[-2::-1])
        while len(shape) < 4:
            strides.append(strides[-1] * shape[-1])
            shape.append(1)
        if self.buffer:
            self.buffer.place(whole)
        view: int = ggml.view_4d(scope, whole, *shape, *strides, self.start)
        if self.buffer:
            ggml.backend_view_init(view)
        return view


def contiguous(kind: str, shape: Sequence[int], buffer: Buffer | None = None) -> Tensor:
    """With the strides that ggml gives a new tensor."""
    _, block, size = TYPES[kind]
    strides = [shape[-1] // block * size, size]
    for side in shape[-2:0:-1]:
        strides.insert(0, strides[0] * side)
    return Tensor(kind, shape, strides, 0, buffer)


def nodes(scope: int, widen: bool, weights: Tensor, a: Tensor, *ids: Tensor) -> list[int]:
    """A times the transpose of the weights, or of each matrix of them that `ids` names for a row.

    With `widen` that follows a node that makes A f32, as a model's activations are.
    """
    if ids and len(a.shape) == 2:  # one input for all of a token's experts
        a = a._replace(shape=(a.shape[0], 1, a.shape[1]), strides=(a.strides[0], *a.strides))
    ggml, rows = load(), a.view(scope)
    made = [rows := ggml.cast(scope, rows, TYPES["float32"][0])] if widen else []
    if ids:
        return [*made, ggml.mul_mat_id(scope, weights.view(scope), rows, ids[0].view(scope))]
    made.append(ggml.mul_mat(scope, weights.view(scope), rows))
    ggml.mul_mat_set_prec(made[-1], _PREC_F32)
    return made


class Graph:
    def __init__(self, backend: "Backend", widen: bool, out: Tensor, *operands: Tensor) -> None:
        assert out.buffer
        ggml, scope = load(), load().init(_Params(_CONTEXT_BYTES, None, True))
        weakref.finalize(self, ggml.free, scope).atexit = False
        *casts, product = nodes(scope, widen, *operands)
        self.memory: list[object] = [out, operands]
        for cast in casts:
            self.memory.append(buffer := backend.allocate(ggml.nbytes(cast)))
            buffer.place(cast)
        self.handle = ggml.new_graph_custom(scope, _NODES, False)
        ggml.build_forward_expand(self.handle, out.buffer.place(product, out.start))


class Backend:
    """One queue of a device."""

    def __init__(self, index: int, threads: int = 1) -> None:
        ggml, self.device, self.busy = load(), devices()[index], list[object]()
        self.handle = ggml.backend_dev_init(self.device, None)
        self.registry = ggml.backend_dev_backend_reg(self.device)
        self.memory = ggml.backend_dev_buffer_type(self.device)
        self.set_threads(threads)

    def set_threads(self, threads: int) -> None:
        ggml, self.threads = load(), threads
        if at := ggml.backend_reg_get_proc_address(self.registry, b"ggml_backend_set_n_threads"):
            ctypes.CFUNCTYPE(None, c_void_p, c_int)(at)(self.handle, threads)

    def allocate(self, size: int) -> Buffer:
        size = max(size, 1)
        return Buffer(load().backend_buft_alloc_buffer(self.memory, size), size)

    def put(self, kind: str, shape: Sequence[int], data: Any) -> Tensor:
        (buffer := self.allocate(data.nbytes)).copy(np.ascontiguousarray(data))
        return contiguous(kind, shape, buffer)

    @cached_property
    def repacking(self) -> int | None:
        """The CPU's buffer type in which llama.cpp keeps the weights that it has a layout for."""
        ggml, name = load(), b"ggml_backend_dev_get_extra_bufts"
        if not (at := ggml.backend_reg_get_proc_address(self.registry, name)):
            return None
        listed = takewhile(bool, ctypes.CFUNCTYPE(POINTER(c_void_p), c_void_p)(at)(self.device))
        return next((x for x in listed if ggml.backend_buft_name(x) == b"CPU_REPACK"), None)

    def repack(self, kind: str, shape: Sequence[int], data: Any = None) -> Tensor:
        """Without `data` it serves only to ask `supports_op`."""
        plain = contiguous(kind, shape)
        size = plain.strides[0] * shape[0]
        buffer = Buffer(load().backend_buft_alloc_buffer(self.repacking, size), size)
        tensor = plain._replace(buffer=buffer, is_repacked=True)
        if data is not None:
            blocks, silence = np.ascontiguousarray(data), _Log(lambda *_: None)
            load().log_set(silence, None)  # it logs a line for each weight
            try:
                with context() as scope:
                    load().backend_tensor_set(tensor.view(scope), blocks.ctypes.data, 0, size)
            finally:
                load().log_set(None, None)
        return tensor

    def launch(self, graph: Graph) -> None:
        self.busy.append(graph)
        if status := load().backend_graph_compute_async(self.handle, graph.handle):
            raise RuntimeError(f"ggml_backend_graph_compute_async gives {status}")

    def synchronize(self) -> None:
        load().backend_synchronize(self.handle)
        self.busy.clear()


def experts(offsets: Any) -> Any:
    """For each row, the group that it is in."""
    return np.arange(len(offsets), dtype=np.int32).repeat(np.diff(offsets, prepend=0))[:, None]


def multiply(
    index: int,
    threads: int,
    widen: bool,
    a: Any,
    out: Any,
    b: Any,
    kind: str = "",
    repack: bool = False,
    **routing: Any,
) -> None:
    """On NumPy arrays. The whole memory under each goes to the device, and comes back.

    With a `kind`, `b` has the blocks of that type. `routing` may have `ids` or `offsets`.
    """
    backend, copies = Backend(index, threads), []

    def mirrored(array: Any) -> Tensor:
        whole = array if array.base is None else array.base
        (buffer := backend.allocate(whole.nbytes)).copy(whole)
        copies.append((buffer, whole))
        start = array.ctypes.data - whole.ctypes.data
        return Tensor(array.dtype.name, array.shape, array.strides, start, buffer)

    if kind:
        weights = (backend.repack if repack else backend.put)(kind, (*b.shape[:-1], a.shape[-1]), b)
    else:
        weights = mirrored(b.swapaxes(-1, -2))
    operands = [mirrored(a)]
    if "ids" in routing:
        operands.append(mirrored(routing["ids"]))
    elif "offsets" in routing:
        operands.append(backend.put("int32", (len(a), 1), experts(routing["offsets"])))
    backend.launch(Graph(backend, widen, mirrored(out), weights, *operands))
    backend.synchronize()
    for buffer, whole in copies:
        buffer.copy(whole, back=True)
