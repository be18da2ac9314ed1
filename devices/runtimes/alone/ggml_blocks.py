"""Quantised weights in ggml's blocks, whose layouts are the structs of ggml-common.h."""

from typing import Any

import numpy as np


def pack(kind: str, zero_code: int, q: Any, **tables: Any) -> Any:
    """(..., N, bytes) for the ggml type `kind`. Any leading dimension is that of the experts.

    `q` is (..., N, K), or with 4 bits has two codes in a byte, the low one first. Each table is
    (..., groups, N). In Q4_1 and Q5_1, `zeros` are the weights that `zero_code` stands for.
    """
    if zero_code:
        tables["zeros"] = tables["zeros"].astype(float) - zero_code * tables["scales"]
    if kind.startswith("Q4"):
        q = np.stack([q % 16, q // 16], -1).reshape(*q.shape[:-1], 2 * q.shape[-1])
    length = 256 if kind.endswith("K") else 32
    *rows, k = q.shape
    count = k // length
    if not q.size:
        return np.empty((*rows, 0), np.uint8)
    by_block = {name: x.swapaxes(-1, -2).reshape(*rows, count, -1) for name, x in tables.items()}
    layout = _super_block if length == 256 else _block
    members = layout(kind, q.view(np.uint8).reshape(*rows, count, length), **by_block)
    return np.concatenate(members, -1).reshape(*rows, -1)


def _block(kind: str, q: Any, scales: Any, zeros: Any = None) -> list[Any]:
    head = [_f16(scales), _f16(zeros)] if kind.endswith("1") else [_f16(scales)]
    if kind == "Q8_0":
        return [*head, q]
    fifth_bits = [_fields(q >> 4, 1, 1)] if kind.startswith("Q5") else []
    return [*head, *fifth_bits, _fields(q, 4, 16)]


def _super_block(
    kind: str, q: Any, scales: Any, super_scales: Any, zeros: Any = None, super_zeros: Any = None
) -> list[Any]:
    step, scales = _f16(super_scales), scales.astype(np.uint8)
    if kind == "Q6_K":
        return [_fields(q, 4, 64), _fields(q >> 4, 2, 32), scales, step]
    if kind == "Q3_K":
        scales = scales + 32
        six_bits = [_fields(scales, 4, 8), _fields(scales >> 4, 2, 4)]
        return [_fields(q >> 2, 1, 32), _fields(q, 2, 32), *six_bits, step]
    unit, zeros = _f16(super_zeros), zeros.astype(np.uint8)
    if kind == "Q2_K":
        return [scales | zeros << 4, _fields(q, 2, 32), step, unit]
    # The first four of each have a byte, whose two spare bits are the top of the other four.
    six_bits = [x[..., :4] | x[..., 4:] >> 4 << 6 for x in (scales, zeros)]
    six_bits.append(scales[..., 4:] & 15 | zeros[..., 4:] << 4)
    fifth_bits = [_fields(q >> 4, 1, 32)] if kind == "Q5_K" else []
    return [step, unit, *six_bits, *fifth_bits, _fields(q, 4, 32)]


def _fields(numbers: Any, bits: int, apart: int) -> Any:
    """The low `bits` of each number. Those that share a byte are `apart` places apart."""
    *blocks, _ = numbers.shape
    runs = (numbers & 2**bits - 1).reshape(*blocks, -1, 8 // bits, apart)
    shifted = (runs[..., place, :] << place * bits for place in range(8 // bits))
    return sum(shifted, np.uint8(0)).reshape(*blocks, -1)


def _f16(numbers: Any) -> Any:
    return np.ascontiguousarray(numbers, np.float16).view(np.uint8)
