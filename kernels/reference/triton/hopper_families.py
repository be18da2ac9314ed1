"""The kernel for groups, tuned for NVIDIA Hopper and later."""

import triton
import triton.language as tl

from xconform.kernels.reference.triton.hopper import halves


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
