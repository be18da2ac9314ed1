"""Which operators multiply matrices, and how much work one was that could not be looked into."""

import re
from contextlib import suppress
from functools import cache
from math import prod
from typing import Any

from torch import Tensor

from xconform.devices.pytorch.calls import Arguments

# By the words of a name, which is all that one can go by in a library's own operators.
_MULTIPLYING = re.compile(
    r"(^|_)([a-z]*mm|(add)?mv|v?dot|(q|tri|bi)?linear|q?conv(olution|\dd)"
    r"|rnn|lstm|gru|moe|attn|attention|transformer_encoder_layer)(_|$)|matmul|gem[mv]"
    r"|euclidean_dist|matrix_exp|linalg_pinv"
)
_PREPARING = re.compile(
    r"(pre|un|_)pack(_|$)|reorder|flatten|upsample|_cell|choice|convert|search|quantize_weight"
)


@cache
def multiplies(func: Any) -> bool:
    name = func.overloadpacket.__name__
    return bool(_MULTIPLYING.search(name)) and not _PREPARING.search(name)


def attention_of(given: Arguments) -> tuple[Tensor, Tensor, Tensor] | None:
    """The query, key and value of fused attention, each as (batch, heads, tokens, features)."""
    query, key, value = (given.get(name) for name in ("query", "key", "value"))
    if not (isinstance(query, Tensor) and isinstance(key, Tensor) and isinstance(value, Tensor)):
        return None
    return None if query.is_nested or query.dim() != 4 else (query, key, value)


def flops_of(func: Any, given: Arguments, result: Any) -> int:
    """0 if they cannot be told. A backward pass counts as twice its forward one."""
    name = func.overloadpacket.__name__
    passes = 2 if "backward" in name else 1
    tensors = [x for x in given.values() if isinstance(x, Tensor)]
    if not tensors or any(x.is_nested for x in tensors):
        return 0
    if attention := attention_of(given):
        query, key, value = attention
        scores = prod(query.shape[:-1]) * key.shape[-2]
        return passes * 2 * scores * (query.shape[-1] + value.shape[-1])
    if "convolution" in name and "weight" in given:
        lines = given["input"] if given.get("transposed") else given.get("grad_output", result)
        return int(passes * 2 * lines.numel() * prod(given["weight"].shape[1:]))
    rows = prod(tensors[0].shape[:-1])
    if "qkv_weight" in given:  # a whole layer of nn.Transformer, or its attention
        return 2 * rows * sum(x.numel() for key, x in given.items() if _is_matrix(key, x))
    with suppress(AttributeError, IndexError):
        if result.numel() == rows * result.shape[-1]:
            return int(2 * result.numel() * tensors[0].shape[-1])
    return 0


def _is_matrix(name: str, argument: Any) -> bool:
    return "weight" in name and isinstance(argument, Tensor) and argument.dim() == 2
