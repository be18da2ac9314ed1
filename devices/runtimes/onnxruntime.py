"""ONNX Runtime. The index picks an execution provider, and 0 is the CPU's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from xconform.devices import Unavailable, Unsupported
from xconform.devices.runtimes.alone import onnxruntime as alone
from xconform.devices.runtimes.host import HostDevice, HostKernel, host_facts, threads
from xconform.kernels import Arithmetic, Call, Capability, DType, Pace, Problem
from xconform.kernels.dtypes import SCHEMES, Array
from xconform.kernels.operations import Quantized
from xconform.kernels.operations.quantized import ANY_SCALES

_CPU = "CPUExecutionProvider"
_ROWS, _EITHER = ("row-major", "offset"), ("row-major", "column-major", "offset")
_DENSE = Capability(
    name="ONNX Runtime",
    layouts={"a": _EITHER, "b": _EITHER, "c": _ROWS, "out": _ROWS},
    calls=("batch", "broadcast", "bias", "addmm", "out=", "matmul", "linear"),
)
_NBITS = Capability(
    name="MatMulNBits",
    layouts={"a": _ROWS, "q": ("row-major",), "c": _ROWS},
    calls=(
        *(f"groups of {size}" for size in (16, 32, 64, 128, 256)),
        *("no zero points", "subtracted zero points", "a short last group", *ANY_SCALES),
        "bias",
    ),
    tries=("groups of 48",),
)


class OnnxRuntimeDevice(HostDevice):
    type = "onnxruntime"
    paths: Sequence["Node"]

    def __init__(self, index: int = 0) -> None:
        super().__init__(index)
        providers = sorted(onnxruntime.get_available_providers(), key=lambda name: name != _CPU)
        providers = [name for name in providers if name != "AzureExecutionProvider"]  # no kernels
        if index >= len(providers):
            raise Unavailable(f"there is no onnxruntime:{index}, only {', '.join(providers)}")
        provider, self.variants = providers[index], len(providers)
        self.facts = host_facts(provider, {"onnxruntime": onnxruntime.__version__})
        if index:
            self.facts = replace(self.facts, name=provider, kind="unknown", untried=provider)
        self.paths = [Node(name, provider) for name in ("inputs", "constants", "int8-compute")]

    def allocate_fenced(self, dtype: DType, count: int) -> Array:
        if self.index:  # a fence around the host's copy would pass whatever the kernel does
            raise Unsupported("the provider may copy its operands out of the host's memory")
        return super().allocate_fenced(dtype, count)

    @contextmanager
    def using_threads(self, count: int) -> Iterator[None]:
        before = self.paths[0].threads
        try:
            for node in self.paths:
                node.threads = count
            with super().using_threads(count):
                yield
        finally:
            for node in self.paths:
                node.threads = before

    def libraries(self) -> list[Path]:
        return [Path(onnxruntime.__file__).parent / "capi"]


class Node(HostKernel):
    """Weights are inputs or initializers. `int8-compute` is MatMulNBits at accuracy level 4."""

    alone, validates, has_forms = alone, True, True

    def __init__(self, name: str, provider: str) -> None:
        self.name, self.provider, self.rounds = name, provider, name == "int8-compute"
        self.takes, self.threads = cache(self._takes), threads()

    def launch(self, call: Call, stream: Any = None) -> None:
        if call.prepared and call.prepared.threads != self.threads:
            call.prepared = None  # a session keeps the threads that it was opened with
        super().launch(call)

    def options(self, problem: Any) -> dict[str, Any]:
        node: dict[str, Any] = {"op": "MatMulInteger" if problem.dtype.is_integer else "MatMul"}
        if isinstance(problem, Quantized):
            node = {"op": "MatMulNBits", "K": problem.k, "N": problem.n}
            node |= {"bits": problem.width, "block_size": problem.group}
            node |= {"accuracy_level": 4 * self.rounds}
        elif problem.c:
            node = {"op": "Gemm", "alpha": problem.alpha, "beta": problem.beta}
        elif problem.form == "linear" and not (problem.batch or problem.dtype.is_integer):
            node = {"op": "Gemm"}
        constant = self.name != "inputs"
        return {"provider": self.provider, "threads": self.threads, "constant": constant, **node}

    def _takes(self, kind: Any, dtype: DType, activations: str = "") -> bool:
        """Whether the provider has a kernel for it, with no help from another."""
        problem = kind.build(dtype, {"size": (32, 32, 32), "activations": activations})
        operands = problem.operands.items()
        arrays: Any = {name: np.ones(x.layout.shape, x.dtype.numpy) for name, x in operands}
        try:
            alone.prepare(**self.options(problem), **arrays)
        except Exception as error:
            return not any(words in str(error) for words in alone.NO_KERNEL)
        return True

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if operation == "quantized" and dtype in (DType.W2A16, DType.W4A16, DType.W8A16):
            types = [x for x in ("f32", "f16", "bf16") if self.takes(Quantized, dtype, x)]
            calls = (*(_NBITS.calls or ()), *(f"{x} activations" for x in types))
            return replace(_NBITS, calls=calls) if types else None
        plain = dtype in (DType.F64, DType.F32, DType.F16, DType.BF16, DType.I8)
        if operation == "dense" and plain and not self.rounds and self.takes(Problem, dtype):
            return replace(_DENSE, outputs=dtype.outputs[:1])
        return None

    def refuses(self, problem: Problem) -> str | None:
        if isinstance(problem, Problem) and problem.c:
            if problem.batch or problem.dtype.is_integer:
                return "only Gemm adds C, and it takes no batch and no integers"
            scalars = (problem.alpha, problem.beta)
            if problem.dtype is DType.F64 and any(float(np.float32(x)) != x for x in scalars):
                return "ONNX holds alpha and beta in f32"
        return super().refuses(problem)

    def arithmetic(self, dtype: DType) -> Arithmetic:
        keeps = not (self.rounds and dtype in SCHEMES)
        return replace(Arithmetic.standard(dtype), keeps_activations=keeps, known_step=not keeps)

    def pace(self, dtype: DType) -> Pace:
        slow = self.name != "inputs" or dtype in SCHEMES  # each problem has a session of its own
        return Pace(gflops=5 if slow else 30, launch=0.004 if slow else 0.001)
