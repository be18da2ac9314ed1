"""One product as an ExecuTorch program, on its portable kernels or wholly inside one delegate."""

import logging
import pkgutil
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakSet

import numpy as np
import torch


@contextmanager
def quietly() -> Iterator[None]:
    """Importing and exporting warn of much that has nothing to do with the product."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


with quietly():
    from executorch import exir
    from executorch.exir.passes import MemoryPlanningPass
    from executorch.extension.pybindings import portable_lib
    from executorch.runtime import Runtime

PARTITIONERS = {
    "xnnpack": "executorch.backends.xnnpack.partition.xnnpack_partitioner:XnnpackPartitioner",
    "vulkan": "executorch.backends.vulkan.partitioner.vulkan_partitioner:VulkanPartitioner",
}
MOST = {"b": 8, "m": 1024, "n": 2048, "k": 4096}
"""Memory is planned for these bounds of the dynamic dimensions."""


class NotDelegated(Exception):
    pass


class Product(torch.nn.Module):
    def __init__(self, op: str, scalars: dict[str, float], *weights: torch.Tensor) -> None:
        super().__init__()
        self.op, self.scalars = op, scalars
        self.weights = torch.nn.ParameterList(torch.nn.Parameter(x, False) for x in weights)

    def forward(self, *inputs: torch.Tensor) -> Any:
        a, b, *c = list(inputs) + list(self.weights)
        if self.op == "linear":
            return torch.nn.functional.linear(a, b, *c)
        return getattr(torch, self.op)(*c, a, b, **self.scalars)


@quietly()
def lower(delegate: str, module: Product, inputs: tuple[Any, ...], dynamic: Any = None) -> bytes:
    partitioners = [pkgutil.resolve_name(PARTITIONERS[delegate])()] if delegate else []
    exported = torch.export.export(module, inputs, dynamic_shapes=dynamic)
    edge = exir.to_edge_transform_and_lower(exported, partitioner=partitioners)
    if delegate and (left := portable_operators(edge.exported_program())):
        raise NotDelegated(f"the partitioner leaves {left} to the portable kernels")
    planning = MemoryPlanningPass(alloc_graph_input=False)  # inputs are read where they lie
    config = exir.ExecutorchBackendConfig(memory_planning_pass=planning)
    return bytes(edge.to_executorch(config).buffer)


def portable_operators(program: Any) -> str:
    calls = (node.target.__name__ for node in program.graph.nodes if node.op == "call_function")
    return ", ".join(sorted(set(calls) - {"executorch_call_delegate", "getitem"}))


@cache
def any_size(delegate: str, op: str, dtype: str, c_rank: int, **scalars: float) -> bytes:
    """A program whose operands are all inputs, of any size up to `MOST`."""
    operands = {"bmm": ["bmk", "bkn"], "linear": ["mk", "nk"]}.get(op, ["mk", "kn"])
    operands += ["mn"[-c_rank:]] * bool(c_rank)
    dims = {name: torch.export.Dim(name, min=0, max=most) for name, most in MOST.items()}
    shapes = ([2 + list(MOST).index(name) for name in names] for names in operands)
    inputs = tuple(torch.ones(shape, dtype=getattr(torch, dtype)) for shape in shapes)
    dynamic = tuple(tuple(dims[name] for name in names) for names in operands)
    return lower(delegate, Product(op, scalars), inputs, (dynamic,))


def has(delegate: str) -> bool:
    """Whether this build can run what the delegate's partitioner makes."""
    return bool(Runtime.get().backend_registry.is_available(f"{delegate.title()}Backend"))


def load(program: bytes) -> Any:
    return Runtime.get().load_program(program).load_method("forward")


shared_method = cache(load)
_METHODS: WeakSet[Any] = WeakSet([shared_method])
"""Each cache of loaded methods."""


def set_threads(count: int) -> int:
    """Returns how many there were. A loaded method would go on using the old pool, so all go."""
    before = int(portable_lib._threadpool_get_thread_count())
    if count != before:
        for methods in _METHODS:
            methods.cache_clear()
        portable_lib._unsafe_reset_threadpool(count)
    return before


def tensor(array: Any) -> torch.Tensor:
    """Over the same memory."""
    if not array.size:
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
    flat = torch.from_numpy(array.reshape(-1).view(np.uint8))
    return flat.view(getattr(torch, array.dtype.name)).view(array.shape)


def quantized(q: Any, scales: Any) -> Any:
    """As torchao's `Int8DynamicActivationIntxWeightConfig` leaves a weight."""
    kind: Any = pkgutil.resolve_name("torchao.quantization:IntxUnpackedToInt8Tensor")
    width = getattr(torch, "int8" if q.dtype == np.int8 else "int4")
    if q.dtype != np.int8:
        q = np.stack([q % 16, q // 16], -1).reshape(len(q), -1).astype(np.int8) - 8
    table, block = tensor(scales.T), (1, q.shape[1] // len(scales))
    zeros = torch.zeros_like(table, dtype=torch.int8)
    return kind(tensor(q), table, zeros, width, block, table.dtype, "int8_asym_per_token")


def program(
    delegate: str, op: str, constant: bool, scalars: dict[str, float], a: Any, **weights: Any
) -> tuple[bytes, list[torch.Tensor]]:
    """And its inputs."""
    if "q" in weights:
        tensors = [tensor(a), quantized(**weights)]
    else:
        b = weights["b"].T if op == "linear" else weights["b"]
        factors = [x[None] if op == "bmm" and x.ndim == 2 else x for x in (a, b)]
        tensors = [tensor(x) for x in (*factors, weights.get("c")) if x is not None]
    if constant:
        module = Product(op, scalars, *(x.clone() for x in tensors[1:]))
        return lower(delegate, module, (tensors[0].clone(),)), tensors[:1]
    c_rank = weights["c"].ndim if "c" in weights else 0
    return any_size(delegate, op, a.dtype.name, c_rank, **scalars), tensors


def prepare(out: Any, **given: Any) -> Callable[[], None]:
    lowered, inputs = program(**given)
    method = cache(load) if given["constant"] else shared_method
    _METHODS.add(method)
    target, shape = tensor(out), (*inputs[0].shape[:-1], out.shape[-1])

    def launch() -> None:
        try:
            (result,) = method(lowered).execute(inputs)
        except RuntimeError as error:
            # Until it is freed, a method that has failed spoils the others: see docs/runtimes.md.
            method.cache_clear()
            traceback.clear_frames(error.__traceback__)
            raise
        if (result.shape, result.dtype) != (shape, target.dtype):
            raise RuntimeError(f"the result is {result.dtype} of shape {tuple(result.shape)}")
        target.copy_(result.view(out.shape))

    return launch
