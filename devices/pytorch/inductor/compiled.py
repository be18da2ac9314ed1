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
from xconform.kernels import Call, Layout, View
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
    """Why its first compile failed, or its code is unfit. That is too slow to see twice."""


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

    def compile_error(self, variant: str, error: Exception) -> Exception:
        """What to raise for an error of the compiler."""
        return error

    def compute(self, call: Call) -> torch.Tensor:
        problem, source = call.problem, self.source(call.problem, call.variant)
        inputs = {name: x for name, x in problem.operands.items() if name != OUTPUT}
        views = {name: getattr(call, name) for name in inputs}
        operands = {name: _without_guard(views[name], x.layout) for name, x in inputs.items()}
        # Operands that do not match their problem are meant to fail, and must spoil no other call.
        pairs = zip(views.values(), inputs.values(), strict=True)
        is_sound = all((x.shape, x.dtype) == (y.layout.shape, y.dtype) for x, y in pairs)
        graphs, key = self._graphs if is_sound else {}, self.graph(problem, call.variant)
        is_first = key not in graphs
        graph = graphs.setdefault(key, Graph({"torch": torch, "DEVICE": self.device.place}))
        if graph.error:
            raise graph.error.with_traceback(None)
        try:
            with _compiling(graph.code):
                if is_first:
                    _define(source, graph.names)
                result: torch.Tensor = eval(source.call, graph.names, operands)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            failure = self.compile_error(call.variant, error.inner_exception)
            graph.error = failure if is_first else None
            raise failure from None
        try:
            if graph.code:  # any before the last were made to time a candidate
                self.verify(problem, call.variant, graph.code[-1])
                graph.code.clear()
        except Exception as error:
            graph.error = error
            raise
        return result


def _define(source: Source, names: dict[str, Any]) -> None:
    from torch._dynamo.symbolic_convert import TensorifyState

    TensorifyState.clear()  # or a scalar that one graph took for a constant is one in the next
    # Dynamo keeps its compiles on a code object, and shares one among code that has no file.
    exec(compile("\n".join((*source.setup, *source.prepare)), __file__, "exec"), names)


def _without_guard(view: View, layout: Layout) -> torch.Tensor:
    """At the problem's own offset in its storage, since Dynamo compiles anew for an offset of 0."""
    guard = max(view.offset - layout.offset, 0)
    storage = view.buffer.untyped_storage()[guard * view.dtype.itemsize :]
    made: torch.Tensor = view.buffer.new_empty(0)
    return made.set_(storage, view.offset - guard, view.shape, view.strides)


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
    """Lengths, strides and offsets of 0 and 1, and each stride that another dimension gives."""
    reaches = [
        length * stride if length > 1 else None
        for length, stride in zip(layout.shape, layout.strides, strict=True)
    ]
    strides = (
        str(x) if x < 2 else reaches.index(x) if x in reaches else None for x in layout.strides
    )
    return tuple(min(length, 2) for length in layout.shape), tuple(strides), min(layout.offset, 2)


def launches_of(code: str) -> str:
    """The part of generated code that runs. What comes before defines kernels, and tuned them."""
    body = code.rpartition("def call(")[2].partition("\ndef ")[0]
    return "\n".join(line.partition("#")[0] for line in body.splitlines())
