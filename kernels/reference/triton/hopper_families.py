"""Triton kernels for int4 weights and for groups, tuned for NVIDIA Hopper and later."""

import triton
import triton.language as tl

from xconform.kernels.reference.triton.hopper import halves


@triton.jit
def _float(bits: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return bits.to(tl.int16).to(dtype, bitcast=True)


@triton.jit(do_not_specialize=["out", "m", "n", "slices", "share", "adds", "subtracts"])
def int4(
    a: tl.tensor, a_row: tl.tensor, q: tl.tensor, q_row: tl.tensor,
    scales: tl.tensor, scales_row: tl.tensor, zeros: tl.tensor, zeros_row: tl.tensor,
    out: tl.tensor, m: tl.tensor, n: tl.tensor, slices: tl.tensor, share: tl.tensor,
    adds: tl.tensor, subtracts: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, SLICES: tl.constexpr,
) -> None:  # fmt: skip
    """K is cut into `slices` of 128, of which `share` have one scale. Each warp takes its own.

    The weight is the left factor, which the matrix units read from registers. Its low nibbles meet
    the even columns of A, and its high ones the odd.
    """
    dtype: tl.constexpr = a.dtype.element_ty
    # A nibble in the low bits of this number adds itself to it, which is faster than converting.
    BITS: tl.constexpr = 0x4300 if dtype.is_bf16() else 0x6400
    BASE: tl.constexpr = 128 if dtype.is_bf16() else 1024
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    rows = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)
    lines, pairs = columns.to(tl.int64)[None, :, None], tl.arange(0, 64)
    words = (a + rows.to(tl.int64)[None, None, :] * a_row).to(tl.pointer_type(tl.int32))
    words = tl.multiple_of(words, [16, 16, 16]) + pairs[None, :, None]
    total = tl.zeros((SLICES, BLOCK_N, BLOCK_M), tl.float32)
    for first in range(0, slices, SLICES):
        own = first + tl.arange(0, SLICES)[:, None, None]
        inside, group = (own < slices) & (lines < n), (own // share).to(tl.int64)
        both = tl.load(q + lines * q_row + own * 64 + pairs[None, None, :], inside, 0)
        x = tl.load(words + own * 64, (own < slices) & (rows < m)[None, None, :], 0)
        scale = tl.load(scales + group * scales_row + lines, inside, 0.0)
        zero = tl.load(zeros + group * zeros_row + lines, inside, 0.0)
        less = (BASE + tl.where(subtracts > 0, zero.to(tl.float32), 8.0)).to(dtype)
        more = tl.where(adds > 0, zero, 0.0).to(dtype)
        for high in tl.static_range(2):
            numbers = _float((both >> 4 * high & 15).to(tl.int16) | BITS, dtype)
            total = tl.dot((numbers - less) * scale + more, _float(x >> 16 * high, dtype), total)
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
