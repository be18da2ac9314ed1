"""How a user's function is called, as source over tensors named as the operands are."""

import inspect
from collections.abc import Collection
from typing import Any

from xconform.devices.pytorch.operators import DENSE_OF_SPARSE, NIBBLES, Source
from xconform.devices.pytorch.tensors import TORCH_DTYPES
from xconform.kernels.declaration import Declaration
from xconform.kernels.formats.codes import IntegerWeights
from xconform.kernels.formats.weights import SparseWeights
from xconform.kernels.operations import Complex, Quantized
from xconform.kernels.operations.layer import Layer

_SCALES = ("scale_a", "scale_b")
# What follows the weights, in this order.
_OTHERS = (
    *(*_SCALES, "zero_a", "global_a", "global_b"),
    *("offsets", "ids", "gates", "c", "step_out", "zero_out"),
)


def parameters(function: Any) -> Collection[str]:
    try:
        return inspect.signature(getattr(function, "forward", function)).parameters.keys()
    except ValueError:  # torch's own operators have no signature, and take `out=`
        return ("out",)


def user_call(declared: Declaration, named: Collection[str], problem: Any) -> Source:
    """The function is `kernel`, which has parameters so `named`, and its packing is `pack`."""
    views = {name: name for name in problem.operands}
    if isinstance(problem, Complex):
        views |= {name: f"{name}.conj()" for name in problem.conjugated}
    layer, options = getattr(problem, "layer", problem), []
    prepare, weights = _weights(declared, layer, views)
    if isinstance(layer, Layer):
        known: dict[str, object] = {"out_dtype": TORCH_DTYPES[problem.out_dtype]}
        if isinstance(layer, Quantized) and isinstance(layer.weights, IntegerWeights):
            known["group_size"] = layer.weights.group or problem.k
        options = [f"{name}={value}" for name, value in known.items() if name in named]
    elif problem.dtype.is_fp8:
        options = [f"{name}={views.pop(name)}" for name in _SCALES]
    more = [views[name] for name in _OTHERS if name in views]
    if "c" in views and "addmm" in (declared.capability.calls or ()):
        options += [f"alpha={problem.alpha}", f"beta={problem.beta}"]
    if declared.pack:
        spread = "packed = packed if isinstance(packed, tuple) else (packed,)"
        prepare, weights = [*prepare, f"packed = pack({', '.join(weights)})", spread], ["*packed"]
    if declared.out:
        (options if "out" in named else more).append("out=out" if "out" in named else "out")
    call = f"kernel({', '.join([views['a'], *weights, *more, *options])})"
    call = f"({call}, out)[1]" if declared.out else call
    return Source(call, tuple(prepare), takes_out=declared.out)


def _weights(
    declared: Declaration, layer: Any, views: dict[str, str]
) -> tuple[list[str], list[str]]:
    """The lines that prepare them, and what is passed."""
    if "b" in views:
        return [], [f"{views['b']}.mT" if declared.linear else views["b"]]
    if isinstance(layer.weights, SparseWeights):
        order = "" if declared.linear else ".mT.contiguous()"
        return [f"weight = {DENSE_OF_SPARSE}{order}"], ["weight"]
    _, *tables = layer.weights.operands
    return [], [NIBBLES if declared.pack and layer.weights.width == 4 else "q", *tables]
