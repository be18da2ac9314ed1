"""What the kernels that run `torch.compile` share: a function for each graph, and its code."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from xconform.devices.pytorch.backend import TorchBackend, setting
from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.operators import Source
from xconform.devices.pytorch.tensors import tensor
from xconform.kernels import Call, Layout
from xconform.kernels.operation import OUTPUT, Product

# Or sides that are equal in the first call would have to stay so.
SIDES_APART = "torch.fx.experimental._config.use_duck_shape = False"
IMPORTS = "import torch._inductor.select_algorithm, torch.fx.experimental._config"
_MOST_COMPILES = 1000  # of one function; Dynamo gives up after eight


@dataclass
class Graph:
    """One compiled function."""

    names: dict[str, Any]
    code: list[str] = field(default_factory=list)
    """What Inductor has generated for it and `verify` has not yet seen."""
    error: Exception | None = None
    """Why its first compile failed. A compile is too slow to fail twice."""


class Compiled(TorchKernel):
    origin = "reference"  # a fault of the compiler is not held against the device

    def __init__(self, device: TorchBackend) -> None:
        super().__init__(device)
        self._graphs: dict[Hashable, Graph] = {}

    @abstractmethod
    def source(self, problem: Any, variant: str) -> Source:
        """Its `setup` defines the compiled function. Reproducers print this very text."""

    def verify(self, problem: Any, variant: str, code: str) -> None:
        """Raises unless the generated code does what the kernel and the variant promise."""

    def compute(self, call: Call) -> torch.Tensor:
        problem, source = call.problem, self.source(call.problem, call.variant)
        operands = {x: tensor(getattr(call, x)).detach() for x in problem.operands if x != OUTPUT}
        # Operands that do not match their problem are meant to fail, and must spoil no other call.
        views = (getattr(call, name) for name in operands)
        own = [(x.layout.shape, x.dtype) for name, x in problem.operands.items() if name != OUTPUT]
        is_sound = [(view.shape, view.dtype) for view in views] == own
        key = self.graph(problem, call.variant)
        graph = self._graphs.get(key) if is_sound else None
        if graph and graph.error:
            raise graph.error.with_traceback(None)
        is_first, graph = not graph, graph or Graph({"torch": torch, "DEVICE": self.device.place})
        if is_first and is_sound:
            self._graphs[key] = graph
        try:
            with _compiling(graph.code):
                if is_first:
                    # Dynamo keeps its compiles on a code object, and wraps code that has no file.
                    text = "\n".join((*source.setup, *source.prepare))
                    exec(compile(text, __file__, "exec"), graph.names)
                result: torch.Tensor = eval(source.call, graph.names, operands)
            while graph.code:
                self.verify(problem, call.variant, graph.code.pop())
        except Exception as error:
            cause = getattr(error, "inner_exception", None)
            if cause or graph.code or is_first:
                graph.error = error = cause or error
            raise error from None
        return result


@contextmanager
def _compiling(code: list[str]) -> Iterator[None]:
    """Any call may compile, since a guard may fail. What is generated is added to `code`."""
    from torch._inductor.graph import GraphLowering

    with (
        setting(GraphLowering, "save_output_code", code.append),
        setting(torch._dynamo.config, "recompile_limit", _MOST_COMPILES),
        setting(torch._dynamo.config, "accumulated_recompile_limit", _MOST_COMPILES),
    ):
        yield


def inputs_of(problem: Product) -> str:
    return ", ".join(name for name in problem.operands if name != OUTPUT)


def structure(problem: Product) -> Hashable:
    """What a graph with dynamic sizes still takes for granted of its operands."""
    operands = (x for name, x in problem.operands.items() if name != OUTPUT)
    return tuple((x.dtype, _structure(x.layout)) for x in operands)


def _structure(layout: Layout) -> Hashable:
    """Lengths and strides of 0 and 1, and each stride that follows from another dimension."""
    reaches = [
        length * stride if length > 1 else None
        for length, stride in zip(layout.shape, layout.strides, strict=True)
    ]
    strides = (
        str(x) if x < 2 else reaches.index(x) if x in reaches else None for x in layout.strides
    )
    return tuple(min(length, 2) for length in layout.shape), tuple(strides)


def launches_of(code: str) -> str:
    """The part of generated code that runs. What comes before defines kernels, and tuned them."""
    body = code.rpartition("def call(")[2].partition("\ndef ")[0]
    return "\n".join(line.partition("#")[0] for line in body.splitlines())
