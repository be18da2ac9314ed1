"""What can be told of a layer from outside: its sizes, and its weight in floating point."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

_ACTIVATED = re.compile("relu|gelu|silu|glu|tanh|sigmoid", re.IGNORECASE)


def features_of(module: nn.Module) -> tuple[int, int] | None:
    """Those that go in and come out, if it calls itself a linear layer."""
    sizes = [getattr(module, name, None) for name in ("in_features", "out_features")]
    return (sizes[0], sizes[1]) if isinstance(sizes[0], int) and isinstance(sizes[1], int) else None


def own_matrices(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for name, parameter in module.named_parameters(recurse=False):
        if parameter.dim() > 1 and min(parameter.shape[-2:]) > 1 and storage_of(parameter):
            yield name, parameter


def storage_of(x: Tensor) -> int:
    """The address of its memory, or 0 if it has none of its own."""
    if type(x) in (Tensor, nn.Parameter) and x.layout is torch.strided and not x.is_meta:
        with suppress(RuntimeError):  # inside a transform of torch.func
            return x.untyped_storage().data_ptr()
    return 0


def is_ordinary(x: Tensor) -> bool:
    """Whether it is an array of rows, as a linear layer takes and gives."""
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(x)
    return x.layout is torch.strided and not (x.is_nested or is_wrapped) and x.dim() > 0


def weight_and_bias(module: nn.Module) -> tuple[Tensor, Tensor | None]:
    """In floating point, with the weight as (N, K). Raises if they cannot be had."""
    if _ACTIVATED.search(type(module).__name__):
        raise ValueError("by its name, it applies an activation too")
    weight, bias = (_attribute(module, name) for name in ("weight", "bias"))
    weight = getattr(module, "qweight", weight) if weight is not None else None  # quanto's
    if not isinstance(weight, Tensor):
        raise ValueError("it has no tensor called weight")
    if state := getattr(weight, "quant_state", None):
        weight = sys.modules["bitsandbytes"].functional.dequantize_4bit(weight.data, state)
    elif weight.is_quantized or type(weight).dequantize is not Tensor.dequantize:
        weight = weight.dequantize()
    inputs, outputs = features_of(module) or (0, 0)
    if not storage_of(weight) or not weight.is_floating_point() or weight.itemsize == 1:
        raise ValueError(f"its weight is a {type(weight).__name__} of {weight.dtype}")
    if weight.shape != (outputs, inputs):
        raise ValueError(f"its weight has the shape {tuple(weight.shape)}")
    return weight, bias if isinstance(bias, Tensor) else None


def _attribute(module: nn.Module, name: str) -> Any:
    """torch's own quantised layers have methods in their place."""
    found = getattr(module, name, None)
    return found() if callable(found) else found
