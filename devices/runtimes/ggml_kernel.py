"""ggml's `mul_mat` and `mul_mat_id` as a kernel: what they take, and the node for each problem."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from xconform.devices import Device
from xconform.devices.runtimes.alone import ggml as alone
from xconform.devices.runtimes.alone import ggml_blocks
from xconform.devices.runtimes.alone.ggml import Backend, Graph, Tensor
from xconform.devices.runtimes.host import threads
from xconform.kernels import Arithmetic, Capability, DType, Kernel, Layout, Pace
from xconform.kernels.capability import COLUMNS, ROWS
from xconform.kernels.dtypes import MOST_USED, Array
from xconform.kernels.formats.codes import K_QUANTS
from xconform.kernels.operations import Quantized

_DENSE = Capability(
    name="mul_mat",
    layouts={"out": ("row-major",)},
    calls=("batch", "broadcast", "out=", "matmul", "linear"),
    outputs=(DType.F32,),
)
_GROUPED = Capability(
    name="mul_mat_id",
    layouts={"a": ROWS, "b": COLUMNS, "offsets": ("row-major",)},
    calls=("ragged in M", "group sizes that 16 does not divide", "groups that start off 16 bytes"),
)
_SCALED = ("f32 activations", "groups of 32", "no zero points", "negative scales", "f16 scales")
_WITH_MINIMA = (*_SCALED, "minimum zero points", "added zero points")
_BLOCK_CALLS = {
    DType.W4A16: _WITH_MINIMA,
    DType.W5A16: _WITH_MINIMA,
    DType.W8A16: _SCALED,
    **dict.fromkeys(K_QUANTS, ("f32 activations",)),
}
_ROUTING = (
    *(f"top-{count} routing" for count in (1, 2, 3, 4, 8)),
    *("one input for all experts", "an input for each expert", "repeated ids"),
    *("no routing weights", "a result for each expert"),
)
_PLAIN_Q4_0 = {"size": (1, 64, 256), "activations": "f32", "scale type": "f16"}
_TABLES = ("scales", "zeros", "super_scales", "super_zeros")


def _listed(operation: str, dtype: DType) -> Capability | None:
    layouts = {"a": ROWS, "q": ("row-major",)}
    if operation == "dense" and dtype in MOST_USED:
        return _DENSE
    if operation == "grouped" and dtype is DType.F32:
        return _GROUPED
    if operation == "quantized" and dtype in _BLOCK_CALLS:
        return Capability(name="mul_mat", layouts=layouts, calls=_BLOCK_CALLS[dtype])
    if operation == "routed" and dtype in (*MOST_USED, *_BLOCK_CALLS):
        return Capability(
            name="mul_mat_id",
            layouts={**layouts, "ids": ROWS},
            calls=(*_ROUTING, *_BLOCK_CALLS.get(dtype, (f"{dtype} activations",))),
            outputs=(DType.F32,),
        )
    return None


class MulMat(Kernel):
    """One node on one back end. There is no scheduler, so nothing falls back to the CPU."""

    repacks = False

    def __init__(self, device: Device, backend: Backend, family: str, widen: bool) -> None:
        self.device, self.backend, self.widen = device, backend, widen
        self.name = f"{family}-f32-activations" if widen else family

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        listed = _listed(operation, dtype)
        if not self.widen:
            return listed
        if not listed or dtype not in (DType.F16, DType.BF16):
            return None
        return replace(listed, layouts={**listed.layouts, "a": ("row-major",)})

    def refuses(self, problem: Any) -> str | None:
        if reason := super().refuses(problem):
            return reason
        a, b = problem.layouts["a"], problem.layouts.get("b")
        if problem.operation == "dense" and (len(a.shape) > 4 or a.shape[:-2] != problem.batch):
            return "mul_mat has two batch dimensions, and broadcasts only B"
        for x in [a, b.transposed()] if b else [a]:
            if x.strides[-1] != 1 or not x.strides[-2] or x.overlaps or x.span < x.size:
                return "ggml needs unit strides along K, and elements that share no memory"
        if 0 in b.shape[:-2] if b else not problem.k:
            return None  # making the node is what fails, so supports_op cannot be asked
        with alone.context() as scope:
            for node in alone.nodes(scope, self.widen, *self._sources(problem)):
                if not alone.load().backend_dev_supports_op(self.backend.device, node):
                    return "the back end's supports_op refuses it"
        return None

    def launch(self, call: Any, stream: Any = None) -> None:
        if not call.prepared:
            sources = self._sources(call.problem, call)
            out = _tensor(call.out, call.out.dtype)
            call.prepared = Graph(self.backend, self.widen, out, *sources)
        (stream or self.backend).launch(call.prepared)

    def _sources(self, problem: Any, call: Any = None) -> list[Tensor]:
        """Those of the node. Without a call they have no memory, which `supports_op` allows."""

        def view(name: str) -> Any:
            return getattr(call, name) if call else problem.layouts[name]

        if "b" in problem.operands:
            weights = _tensor(view("b"), problem.dtype_of("b"), transposed=True)
        else:
            kind, shape = block_type(problem), (*view("q").shape[:-1], problem.k)
            blocks = None
            if call:
                held = {x: self._read(view(x)) for x in ("q", *_TABLES) if x in problem.operands}
                blocks = packed(problem, held)
            weights = self._quantised(kind, shape, blocks)
        sources = [weights, _tensor(view("a"), problem.dtype_of("a"))]
        if "ids" in problem.operands:
            sources.append(_tensor(view("ids"), DType.I32))
        elif "offsets" in problem.operands and call:
            ids = alone.experts(self._read(call.offsets))
            sources.append(self.backend.put("int32", (problem.m, 1), ids))
        elif "offsets" in problem.operands:
            sources.append(alone.contiguous("int32", (problem.m, 1)))
        return sources

    def _quantised(self, kind: str, shape: Sequence[int], blocks: Array | None) -> Tensor:
        if blocks is None:
            return alone.contiguous(kind, shape)
        return self.backend.put(kind, shape, blocks)

    def _read(self, view: Any) -> Array:
        flat = np.empty(view.offset + view.span, view.dtype.numpy)
        self.device.download(view.buffer, flat)
        return np.asarray(view.over(flat))

    def script(self, problem: Any) -> str:
        modules, body = [alone], []
        if "q" in problem.operands:
            modules.append(ggml_blocks)
            names = [x for x in ("q", *_TABLES) if x in problem.operands]
            body = [
                f"weights = {{name: operands.pop(name) for name in {names}}}",
                f"operands['kind'] = {block_type(problem)!r}",
                f"operands['b'] = pack(operands['kind'], {_zero_code(problem)}, **weights)",
            ]
        if self.repacks:
            body.append("operands['repack'] = True")
        body.append(f"multiply({self.device.index}, {threads()}, {self.widen}, **operands)")
        product = "\n    ".join(["def product(**operands):", *body])
        return "\n\n".join([*map(inspect.getsource, modules), f"{product}\n"])

    def arithmetic(self, dtype: DType) -> Arithmetic:
        standard = Arithmetic.standard(dtype)
        if dtype in _BLOCK_CALLS:
            return replace(standard, keeps_activations=False, known_step=True)
        flushes = self.name == "vulkan" and dtype is DType.F32  # as Vulkan allows by default
        return replace(standard, subnormals=False) if flushes else standard

    def pace(self, dtype: DType) -> Pace:
        gflops = {"cpu": 1.5, "software": 0.3}.get(self.device.facts.kind, 2000)
        return Pace(gflops=gflops, launch=0.0005 if self.device.facts.kind == "cpu" else 0.004)


class RepackedMulMat(MulMat):
    """Its weights are reordered once, as llama.cpp has them in a build with AVX2 or NEON."""

    repacks = True
    sample = dict.fromkeys(
        ("performance.layers.quantized", "performance.layers.routed"), tuple(_BLOCK_CALLS)
    )

    def __init__(self, device: Device, backend: Backend, family: str) -> None:
        super().__init__(device, backend, f"{family}-repacked", widen=False)

    def is_built(self) -> bool:
        """Every build that has such layouts has one for Q4_0."""
        problem: Any = Quantized.build(DType.W4A16, _PLAIN_Q4_0)
        return bool(self.backend.repacking) and not self.refuses(problem)

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        return _listed(operation, dtype) if dtype in _BLOCK_CALLS else None

    def refuses(self, problem: Any) -> str | None:
        if not (problem.n and problem.k):
            return "empty weights have no layout"
        try:
            return super().refuses(problem)
        except MemoryError:
            return "the weights do not fit in memory"

    def _quantised(self, kind: str, shape: Sequence[int], blocks: Array | None) -> Tensor:
        return self.backend.repack(kind, shape, blocks)


def block_type(problem: Any) -> str:
    """ggml's name for the format of its weights."""
    if problem.dtype in K_QUANTS:
        return str(problem.dtype).upper()
    return f"Q{_weights(problem).width}_{int('zeros' in problem.operands)}"


def packed(problem: Any, weights: dict[str, Array]) -> Array:
    return np.asarray(ggml_blocks.pack(block_type(problem), _zero_code(problem), **weights))


def _zero_code(problem: Any) -> int:
    """The code whose weight `zeros` holds."""
    weights = _weights(problem)
    return int(weights.middle) if weights.zero_points == "added" else 0


def _weights(problem: Any) -> Any:
    return (problem.layer if problem.operation == "routed" else problem).weights


@cache
def _name(dtype: DType) -> str:
    return dtype.numpy.name


def _tensor(layout: Layout, dtype: DType, transposed: bool = False) -> Tensor:
    """It has memory if `layout` is a view."""
    size, buffer = dtype.itemsize, getattr(layout, "buffer", None)
    layout = layout.transposed() if transposed else layout
    strides = [step * size for step in layout.strides]
    return Tensor(_name(dtype), layout.shape, strides, layout.offset * size, buffer)
