"""Routed experts, with int4 weights or in block-scaled fp8.

A slot is one of a token's ids. The programs of an expert share out its slots and its columns. The
weight is the left factor, so that a tile may have as few as 16 slots. The branches that call other
`triton.jit` functions are for NVIDIA's GPUs, and the rest can be interpreted.
"""

import triton
import triton.language as tl

# For four bytes: their low nibbles and their high ones, each in the low bits of a 16-bit number.
_SPREAD = tl.constexpr("""{
  .reg .b32 first, second;
  prmt.b32 first, $4, 0, 0x4140;
  prmt.b32 second, $4, 0, 0x4342;
  lop3.b32 $0, first, 0x000f000f, 0x43004300, 0xea;
  lop3.b32 $1, second, 0x000f000f, 0x43004300, 0xea;
  shr.b32 first, first, 4;
  shr.b32 second, second, 4;
  lop3.b32 $2, first, 0x000f000f, 0x43004300, 0xea;
  lop3.b32 $3, second, 0x000f000f, 0x43004300, 0xea;
}""")


@triton.jit
def nibbles(both: tl.tensor) -> tl.tensor:
    """Each plus 128, in bf16. Setting bits is several times faster than converting."""
    low, high = tl.inline_asm_elementwise(
        _SPREAD, "=r,=r,=r,=r,r", [both], (tl.bfloat16, tl.bfloat16), True, 4
    )
    return tl.interleave(low, high)


def routed(
    a: tl.tensor, a_row: tl.tensor, w: tl.tensor, w_expert: tl.tensor, w_row: tl.tensor,
    scale_a: tl.tensor, scale_a_row: tl.tensor, scale_a_step: tl.tensor,
    scales: tl.tensor, zeros: tl.tensor,
    scales_expert: tl.tensor, scales_row: tl.tensor, scales_step: tl.tensor,
    slots: tl.tensor, bounds: tl.tensor, gates: tl.tensor, out: tl.tensor, n: tl.tensor,
    count: tl.tensor, slots_a_row: tl.tensor, slices: tl.tensor, share: tl.tensor,
    sharers: tl.tensor, adds: tl.tensor, subtracts: tl.tensor, has_gates: tl.tensor,
    INT4: tl.constexpr, PTX: tl.constexpr, SCANNED: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
) -> None:  # fmt: skip
    """`out` has a row for each of the `count` slots. K is one or more `slices` of 128.

    `slots` are sorted by expert, and `bounds` says where each expert's start, with the padding as
    expert -1. With SCANNED, which is then at least `count`, `slots` are the ids themselves and each
    program looks for its own: for a few tokens that is quicker than a sort.

    `share` slices have one int4 scale. 128 columns have one fp8 scale.
    """
    dtype: tl.constexpr = out.dtype.element_ty
    across = (n + BLOCK_N - 1) // BLOCK_N
    program = tl.program_id(0)
    expert = tl.cast(program // (sharers * across), tl.int64) - 1
    left = program // sharers % across * BLOCK_N
    columns = left + tl.arange(0, BLOCK_N)
    lines = tl.where(columns < n, columns, 0).to(tl.int64)
    if SCANNED:
        each = tl.arange(0, SCANNED)
        is_own = tl.load(slots + each, each < count, -2) == expert
        ranks = tl.cumsum(is_own.to(tl.int32), 0)
        start, end = 0, tl.max(ranks, 0)
    else:
        start, end = tl.load(bounds + expert + 1), tl.load(bounds + expert + 2)
    weights = w + expert * w_expert + lines[:, None] * w_row
    table = tl.maximum(expert, 0) * scales_expert + (lines if INT4 else left // 128) * scales_row
    steps = tl.where(expert < 0, 0, slices)
    for first in range(start + program % sharers * BLOCK_M, end, sharers * BLOCK_M):
        places = first + tl.arange(0, BLOCK_M)
        if SCANNED:
            own = tl.sum((ranks[None, :] <= places[:, None]).to(tl.int32), 1)
            own = tl.where(places < end, own, 0).to(tl.int64)
        else:
            own = tl.load(slots + places, places < end, 0).to(tl.int64)
        rows = own // slots_a_row
        inputs = a + rows[None, :] * a_row + tl.arange(0, 128)[:, None]
        # Triton fetches tiles ahead but not scales, so those are loaded a step early. The others
        # are the zero points of int4, or the scales of A in fp8.
        others = zeros + table if INT4 else scale_a + rows * scale_a_row
        next_scale, next_other = tl.load(scales + table), tl.load(others)
        total = tl.full((BLOCK_N, BLOCK_M), 0, tl.float32)
        for now in range(steps):
            scale = next_scale[:, None] if INT4 else next_scale
            other, ahead = next_other, tl.minimum(now + 1, steps - 1)
            step = ahead // share * scales_step
            next_scale = tl.load(scales + table + step)
            next_other = tl.load(others + (step if INT4 else ahead * scale_a_step))
            x = tl.load(inputs + now * 128)
            if INT4:
                less = tl.where(subtracts > 0, other, 8.0).to(dtype)[:, None]
                more = tl.where(adds > 0, other, 0.0).to(dtype)[:, None]
                if PTX:
                    both = tl.load(weights + now * 64 + tl.arange(0, 64)[None, :])
                    codes = nibbles(both).to(dtype) - (less + 128).to(dtype)
                else:
                    ks = tl.arange(0, 128)[None, :]
                    both = tl.load(weights + now * 64 + ks // 2).to(tl.int32)
                    codes = (both >> 4 * (ks % 2) & 15).to(dtype) - less
                total = tl.dot((codes * scale + more).to(dtype), x, total)
            else:
                part = tl.dot(tl.load(weights + now * 128 + tl.arange(0, 128)[None, :]), x)
                total += part * (scale * other[None, :])
        if has_gates * (expert + 1) > 0:
            total *= tl.load(gates + own)[None, :]
        inside = (places < end)[None, :] & (columns < n)[:, None]
        tl.store(out + own[None, :] * n + columns[:, None], total.to(dtype), inside)
