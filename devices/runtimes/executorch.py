"""ExecuTorch: its portable kernels, and its XNNPACK and Vulkan delegates."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xconform.devices import Unavailable, Unsupported
from xconform.devices.runtimes.alone import executorch as alone
from xconform.devices.runtimes.host import HostDevice, HostKernel, host_facts
from xconform.kernels import Arithmetic, Call, Capability, DType, Pace, Problem, Route
from xconform.kernels.dtypes import MOST_USED, SCHEMES

_ROWS = ("row-major", "offset")
_LAYOUTS = {"a": _ROWS, "b": (*_ROWS, "column-major"), "c": _ROWS}
_MOST = (alone.MOST["m"], alone.MOST["n"], alone.MOST["k"])
_SCALARS = ((1, 1), (1, 0), (2, -1))  # each pair costs a program
_GROUPS = {DType.W4A16: ("groups of 32", "groups of 128"), DType.W8A16: ()}


class ExecuTorchDevice(HostDevice):
    type = "executorch"

    def __init__(self, index: int = 0) -> None:
        super().__init__(index)
        if index:
            raise Unavailable(f"there is no executorch:{index}: its delegates are its kernels")
        self.facts = host_facts("CPU", {"executorch": metadata.version("executorch")})
        self.facts = replace(self.facts, details={"exported by": f"torch {torch.__version__}"})
        self.paths = [
            Program(""),
            *(Program(name, constant) for name in alone.PARTITIONERS for constant in (False, True)),
        ]

    @contextmanager
    def using_threads(self, count: int) -> Iterator[None]:
        before = alone.set_threads(count)
        try:
            with super().using_threads(count):
                yield
        finally:
            alone.set_threads(before)

    def libraries(self) -> list[Path]:
        return [
            Path(folder) for folder in import_module("executorch.extension.pybindings").__path__
        ]


class Program(HostKernel):
    """With inputs for weights one program serves every size. With constants each has its own."""

    alone, in_quick_runs = alone, True

    def __init__(self, delegate: str, constant: bool = False) -> None:
        self.name = (delegate or "portable") + "-constant" * constant
        self.delegate, self.constant = delegate, constant
        # Of products of two inputs XNNPACK takes only bmm, so the others go as a batch of one.
        self.only_bmm = delegate == "xnnpack" and not constant
        self.backend = f"{delegate.title()}Backend"
        self.missing = bool(delegate) and not alone.has(delegate)
        self.left_out = cache(self._left_out)

    def _left_out(self, dtype: DType) -> str | None:
        """Why the partitioner does not take a plain product."""
        problem = Problem.build(dtype, {"size": (8, 8, 8)})
        ones: Any = dict.fromkeys("ab", np.ones((8, 8), dtype.numpy))
        try:
            alone.program(**self.options(problem), **ones)
        except alone.NotDelegated as reason:
            return f"in {dtype} {reason}"
        return None

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if operation == "quantized" and self.constant and dtype in _GROUPS:
            calls = ("f32 activations", "no zero points", "scales by channel", *_GROUPS[dtype])
            layouts = {"a": _ROWS, "q": ("row-major",)}
            return Capability(name=self.name, least=(1, 1, 2), layouts=layouts, calls=calls)
        if operation != "dense" or dtype not in MOST_USED:
            return None
        dense = Capability(name=self.name, layouts=_LAYOUTS, outputs=(dtype,))
        if self.constant:
            return replace(dense, calls=("bias", "addmm"))
        if self.only_bmm:
            return replace(dense, most=_MOST, layouts=dict.fromkeys("ab", _ROWS), calls=("batch",))
        return replace(dense, most=_MOST, calls=("batch", "bias", "addmm"))

    def options(self, problem: Any) -> dict[str, Any]:
        scalars = {}
        if problem.operation == "quantized" or not problem.b.is_dense:
            op = "linear"
        elif problem.c:
            op, scalars = "addmm", {"alpha": problem.alpha, "beta": problem.beta}
        else:
            op = "bmm" if problem.batch or self.only_bmm else "mm"
        return {"delegate": self.delegate, "op": op, "constant": self.constant, "scalars": scalars}

    def refuses(self, problem: Any) -> str | None:
        if self.missing:
            return f"this build of ExecuTorch has no {self.backend}: see docs/runtimes.md"
        if (reason := super().refuses(problem)) or problem.operation != "dense":
            return reason
        if self.delegate and (reason := self.left_out(problem.dtype)):
            return reason
        if problem.batch and (problem.c or not problem.b.is_dense):
            return "bmm takes no C, and B only row-major"
        if not problem.b.is_dense and "addmm" in problem.calls:
            return "linear adds only a bias"
        if self.constant:
            return None
        if problem.batches > alone.MOST["b"]:
            return f"memory is planned for batches of up to {alone.MOST['b']}"
        usual = _SCALARS[: None if problem.dtype is DType.F32 else 1]
        if "addmm" in problem.calls and not (
            problem.c.shape == problem.out.shape and (problem.alpha, problem.beta) in usual
        ):
            return "only a few forms of C, alpha and beta are exported"
        return None

    def launch(self, call: Call, stream: Any = None) -> None:
        try:
            super().launch(call)
        except alone.NotDelegated as reason:
            raise Unsupported(str(reason)) from None

    def route(self, problem: Any) -> Route | None:
        return Route(self.backend, fast=False) if self.constant else None

    def arithmetic(self, dtype: DType) -> Arithmetic:
        standard = Arithmetic.standard(dtype)
        if dtype in SCHEMES:
            return replace(
                standard, keeps_activations=False, centres_activations=False, known_step=True
            )
        return replace(standard, subnormals=False) if self.delegate else standard

    def pace(self, dtype: DType) -> Pace:
        gflops = 10 if self.delegate else 7 if dtype is DType.F32 else 0.5
        return Pace(gflops=gflops, launch=0.001, compile=2 * self.constant)
