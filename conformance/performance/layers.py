"""The fixed list of layers that every run times, and the problem that each is for a kernel."""

from dataclasses import dataclass, replace
from math import prod

from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Unsupported
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operation import Product, Recipe
from xconform.kernels.operations import Grouped, Routed


@dataclass(frozen=True)
class Layer:
    """Results are ranked by these names and sizes, so a layer that changes needs a new name."""

    name: str
    tokens: int
    n: int
    k: int
    experts: int = 0
    top_k: int = 1
    is_large: bool = False
    """It takes a GPU, or a CPU at the full level."""
    is_essential: bool = False
    """It is worth a compile of its own."""

    @property
    def m(self) -> int:
        return self.tokens * self.top_k

    def shrunk(self, times: int) -> "Layer":
        """A few tokens stay as many, so that a small batch does not become a decoding step."""
        tokens = self.tokens // times if self.tokens > times else self.tokens
        return replace(self, tokens=tokens, n=self.n // times, k=self.k // times)


LAYERS = (
    # The output projection of attention in Llama 3.2 1B.
    Layer("decode", 1, 2048, 2048, is_essential=True),
    Layer("batch", 8, 2048, 2048),
    Layer("prefill", 128, 2048, 2048, is_essential=True),
    # The first projection of the experts in Granite 3.0 1B-A400M.
    Layer("experts", 16, 512, 1024, experts=32, top_k=8),
    # The first projection of the MLP in Llama 3 8B.
    Layer("large decode", 1, 14336, 4096, is_large=True, is_essential=True),
    Layer("large prefill", 1024, 14336, 4096, is_large=True, is_essential=True),
)
"""The least work first, since the time of one tells whether the next can be afforded."""

# Every runtime for CPUs takes groups of 32, and ggml no others. Models for GPUs have 128.
_GROUP, _LARGE_GROUP = 32, 128


def layers_of(operation: type[Product]) -> list[Layer]:
    has_experts = operation in (Grouped, Routed)
    return [layer for layer in LAYERS if bool(layer.experts) == has_experts]


def line_of(fit: Fit, layer: Layer, choices: Recipe) -> Line:
    """`layer` as a model would call it, as far as the kernel allows. Raises `Unsupported`."""
    needed: Recipe = {"size": (layer.m, layer.n, layer.k), **choices}
    if fit.operation is Grouped:
        needed = {**needed, "ragged": "M", "groups": layer.experts, "split": "even", "ends": 1}
    elif fit.operation is Routed:
        routing = {"routing": f"top{layer.top_k}", "experts": layer.experts, "split": "even"}
        needed = {**needed, **routing, "size": (layer.tokens, layer.n, layer.k)}
    wanted = {"b": COLUMN, "group": _LARGE_GROUP if layer.is_large else _GROUP}
    if fit.kernel.has_forms:
        wanted["call"] = "linear"
    plain = fit.build(needed)
    wanted = {axis: x for axis, x in wanted.items() if axis in fit.operation.axes}
    wanted = {axis: x for axis, x in wanted.items() if fit.build({**needed, axis: x}) != plain}
    line = fit.mix(needed, wanted)
    if line.product.size != needed["size"]:
        raise Unsupported(f"the format has no weights of {layer.n} by {layer.k}")
    return line


def bytes_of(problem: Product) -> int:
    """Of all its operands. The suite gives most codes a byte each, which a library packs."""
    sizes = {name: x.layout.size * x.dtype.itemsize for name, x in problem.operands.items()}
    width = getattr(getattr(problem, "layer", problem), "width", None)
    if width:
        sizes["q"] = prod(problem.layouts["q"].shape[:-1]) * problem.k * width // 8
    return sum(sizes.values())
