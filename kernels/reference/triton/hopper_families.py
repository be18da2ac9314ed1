"""Triton kernels for int4 weights and for groups, tuned for NVIDIA Hopper and later."""

import triton
import triton.language as tl

from xconform.kernels.reference.triton.hopper import halves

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


@triton.jit(do_not_specialize=["out", "m", "n", "slices", "share", "adds", "subtracts"])
def int4(
    a: tl.tensor, a_row: tl.tensor, q: tl.tensor, q_row: tl.tensor,
    scales: tl.tensor, scales_row: tl.tensor, zeros: tl.tensor, zeros_row: tl.tensor,
    out: tl.tensor, m: tl.tensor, n: tl.tensor, slices: tl.tensor, share: tl.tensor,
    adds: tl.tensor, subtracts: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, SLICES: tl.constexpr,
) -> None:  # fmt: skip
    """K is cut into `slices` of 128, of which `share` have one scale. Each warp takes its own.

    The weight is the left factor, which the matrix units read from registers. Scales and zero
    points are applied to the sums.
    """
    dtype: tl.constexpr = a.dtype.element_ty
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    rows = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)
    lines, pairs = columns.to(tl.int64)[None, :, None], tl.arange(0, 64)[None, None, :]
    tokens, ks = rows.to(tl.int64)[None, None, :], tl.arange(0, 128)[None, :, None]
    total = tl.zeros((SLICES, BLOCK_N, BLOCK_M), tl.float32)
    ones = tl.full((SLICES, BLOCK_N, 128), 1, dtype)
    for first in range(0, slices, SLICES):
        now = first + tl.arange(0, SLICES)[:, None, None]
        inside, group = (now < slices) & (lines < n), (now // share).to(tl.int64)
        both = tl.load(q + lines * q_row + now * 64 + pairs, inside, 0)
        x = tl.load(
            a + tokens * a_row + now * 128 + ks, (now < slices) & (rows < m)[None, None, :], 0.0
        )
        scale = tl.load(scales + group * scales_row + lines, inside, 0.0).to(tl.float32)
        zero = tl.load(zeros + group * zeros_row + lines, inside, 0.0).to(tl.float32)
        less = 128 + tl.where(subtracts > 0, zero, 8.0)
        part, sums = tl.dot(nibbles(both).to(dtype), x), tl.dot(ones, x)
        total += part * scale + sums * (tl.where(adds > 0, zero, 0.0) - less * scale)
    place = out + rows.to(tl.int64)[None, :] * n + columns[:, None]
    tl.store(place, tl.sum(total, 0).to(dtype), (rows[None, :] < m) & (columns[:, None] < n))


@triton.jit(do_not_specialize=["offsets", "offsets_step", "groups", "k"])
def grouped(
    a: tl.tensor_descriptor, b: tl.tensor_descriptor, out: tl.tensor,
    offsets: tl.tensor, offsets_step: tl.tensor, groups: tl.tensor, n: tl.tensor, k: tl.tensor,
    BLOCK_N: tl.constexpr, B_BY_COLUMN: tl.constexpr, GROUPS: tl.constexpr,
) -> None:  # fmt: skip
    """Ragged in M. A tile may multiply rows of the next group too, and does not store them."""
    BLOCK_M: tl.constexpr = a.block_shape[0]
    BLOCK_K: tl.constexpr = a.block_shape[1]
    each = tl.arange(0, GROUPS)
    ends = tl.load(offsets + each * offsets_step, each < groups, 0)
    starts = tl.load(offsets + (each - 1) * offsets_step, (each > 0) & (each < groups), 0)
    counts = tl.cdiv(ends - starts, BLOCK_M) * tl.cdiv(n, BLOCK_N)
    lasts = tl.cumsum(counts, 0)
    for tile in range(tl.program_id(0), tl.sum(counts), tl.num_programs(0)):
        group = tl.sum((lasts <= tile).to(tl.int32))
        own = tile - tl.sum(tl.where(lasts <= tile, counts, 0))
        start, end = tl.sum(starts * (each == group)), tl.sum(ends * (each == group))
        height = tl.cdiv(end - start, BLOCK_M)
        row, column = start + own % height * BLOCK_M, own // height * BLOCK_N
        total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(0, k, BLOCK_K):
            if B_BY_COLUMN:
                right = b.load([group, column, step]).reshape(BLOCK_N, BLOCK_K).T
            else:
                right = b.load([group, step, column]).reshape(BLOCK_K, BLOCK_N)
            total = tl.dot(a.load([row, step]), right, total)
        rows, parts = (row + tl.arange(0, BLOCK_M)).to(tl.int64)[:, None], halves(total)
        for half in tl.static_range(2):
            columns = (column + half * (BLOCK_N // 2) + tl.arange(0, BLOCK_N // 2))[None, :]
            inside = (rows < end) & (columns < n)
            tl.store(out + rows * n + columns, parts[half].to(out.dtype.element_ty), inside)
