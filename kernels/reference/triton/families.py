"""Plain Triton kernels for integer weights, block scales and groups.

Like the portable GEMM they call no other `triton.jit` function, so that they can be interpreted.
The numbers after a tensor are its strides.
"""

import triton.language as tl


def quantized(
    a: tl.tensor, a_row: tl.tensor, a_column: tl.tensor,
    q: tl.tensor, q_row: tl.tensor, q_column: tl.tensor,
    scales: tl.tensor, scales_row: tl.tensor, scales_column: tl.tensor,
    zeros: tl.tensor, zeros_row: tl.tensor, zeros_column: tl.tensor,
    out: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    group: tl.tensor, adds: tl.tensor, subtracts: tl.tensor,
    NIBBLES: tl.constexpr, TILE: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """Without zero points, `zeros` is any table of finite numbers."""
    across = (n + TILE - 1) // TILE
    tile = tl.cast(tl.program_id(0), tl.int64)
    rows = (tile // across * TILE + tl.arange(0, TILE))[:, None]
    columns = (tile % across * TILE + tl.arange(0, TILE))[None, :]
    total = tl.full((TILE, TILE), 0, tl.float32)
    for start in range(0, k, BLOCK_K):
        ks = tl.cast(start, tl.int64) + tl.arange(0, BLOCK_K)
        x = tl.load(a + rows * a_row + ks[None, :] * a_column, (rows < m) & (ks[None, :] < k), 0.0)
        ks = ks[:, None]
        inside, groups = (ks < k) & (columns < n), ks // group
        numbers = tl.load(q + columns * q_row + (ks >> NIBBLES) * q_column, inside, 0).to(tl.int32)
        if NIBBLES:
            numbers = (numbers >> (4 * (ks & 1)).to(tl.int32) & 15) - 8 * (1 - subtracts)
        scale = tl.load(scales + groups * scales_row + columns * scales_column, inside, 0.0)
        zero = tl.load(zeros + groups * zeros_row + columns * zeros_column, inside, 0.0)
        zero = zero.to(tl.float32)
        weights = (numbers - subtracts * zero) * scale.to(tl.float32) + adds * zero
        total = tl.dot(x, weights.to(x.dtype), total, input_precision="ieee")
    tl.store(out + rows * n + columns, total.to(out.dtype.element_ty), (rows < m) & (columns < n))


def block_scaled(
    a: tl.tensor, a_line: tl.tensor, a_step: tl.tensor, a_codes: tl.tensor, a_packed: tl.tensor,
    b: tl.tensor, b_line: tl.tensor, b_step: tl.tensor, b_codes: tl.tensor, b_packed: tl.tensor,
    scale_a: tl.tensor, scale_a_line: tl.tensor, scale_a_step: tl.tensor, a_share: tl.tensor,
    scale_b: tl.tensor, scale_b_line: tl.tensor, scale_b_step: tl.tensor, b_share: tl.tensor,
    scale_codes: tl.tensor, swizzled: tl.tensor,
    global_a: tl.tensor, global_b: tl.tensor, has_globals: tl.tensor,
    out: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    TILE: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Elements, and scales of one byte, come as bytes. The `codes` hold the value of each."""
    across = (n + TILE - 1) // TILE
    tile = tl.cast(tl.program_id(0), tl.int64)
    rows = (tile // across * TILE + tl.arange(0, TILE))[:, None]
    columns = (tile % across * TILE + tl.arange(0, TILE))[None, :]
    a_lines = rows // 128 * 128 * scale_a_line + rows % 32 * 16 + rows % 128 // 32 * 4
    b_lines = columns // 128 * 128 * scale_b_line + columns % 32 * 16 + columns % 128 // 32 * 4
    a_lines = tl.where(swizzled > 0, a_lines, rows // a_share * scale_a_line)
    b_lines = tl.where(swizzled > 0, b_lines, columns // b_share * scale_b_line)
    total = tl.full((TILE, TILE), 0, tl.float32)
    for block in range((k + BLOCK - 1) // BLOCK):
        ks = tl.cast(block, tl.int64) * BLOCK + tl.arange(0, BLOCK)
        i, j = ks[None, :], ks[:, None]
        x = tl.load(a + rows * a_line + (i >> a_packed) * a_step, (rows < m) & (i < k), 0)
        y = tl.load(b + columns * b_line + (j >> b_packed) * b_step, (columns < n) & (j < k), 0)
        x = tl.load(a_codes + (x >> 4 * (i & a_packed) & 255 >> 4 * a_packed)).to(tl.float16)
        y = tl.load(b_codes + (y >> 4 * (j & b_packed) & 255 >> 4 * b_packed)).to(tl.float16)
        tiled = block // 4 * 512 + block % 4
        left = tl.load(
            scale_a + a_lines + tl.where(swizzled > 0, tiled, block * scale_a_step), rows < m, 0
        )
        right = tl.load(
            scale_b + b_lines + tl.where(swizzled > 0, tiled, block * scale_b_step), columns < n, 0
        )
        if BLOCK < 128:
            left, right = tl.load(scale_codes + left), tl.load(scale_codes + right)
        total += tl.dot(x, y) * (left * right)
    total *= tl.load(global_a, has_globals > 0, 1.0) * tl.load(global_b, has_globals > 0, 1.0)
    tl.store(out + rows * n + columns, total.to(out.dtype.element_ty), (rows < m) & (columns < n))


def grouped(
    a: tl.tensor, a_group: tl.tensor, a_row: tl.tensor, a_column: tl.tensor,
    b: tl.tensor, b_group: tl.tensor, b_row: tl.tensor, b_column: tl.tensor,
    out: tl.tensor, out_group: tl.tensor, offsets: tl.tensor, offsets_step: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, ragged: tl.tensor,
    TILE: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """`ragged` is 1, 2 or 3 for M, N or K. The programs of one group share out its tiles."""
    group = tl.cast(tl.program_id(1), tl.int64)
    start = tl.load(offsets + (group - 1) * offsets_step, (ragged > 0) & (group > 0), 0).to(
        tl.int64
    )
    end = tl.load(offsets + group * offsets_step, ragged > 0, 0).to(tl.int64)
    top, bottom = tl.where(ragged == 1, start, 0), tl.where(ragged == 1, end, m)
    left, right = tl.where(ragged == 2, start, 0), tl.where(ragged == 2, end, n)
    first, last = tl.where(ragged == 3, start, 0), tl.where(ragged == 3, end, k)
    across = (right - left + TILE - 1) // TILE
    tiles = (bottom - top + TILE - 1) // TILE * across
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        rows = (top + tile // across * TILE + tl.arange(0, TILE))[:, None]
        columns = (left + tile % across * TILE + tl.arange(0, TILE))[None, :]
        a_rows, b_columns = (
            a + group * a_group + rows * a_row,
            b + group * b_group + columns * b_column,
        )
        total = tl.full((TILE, TILE), 0, tl.float32)
        for step in range(first, last, BLOCK_K):
            ks = tl.cast(step, tl.int64) + tl.arange(0, BLOCK_K)
            i, j = ks[None, :], ks[:, None]
            x = tl.load(a_rows + i * a_column, (rows < bottom) & (i < last), 0.0)
            y = tl.load(b_columns + j * b_row, (columns < right) & (j < last), 0.0)
            total = tl.dot(x, y, total, input_precision="ieee")
        place, inside = (
            out + group * out_group + rows * n + columns,
            (rows < bottom) & (columns < right),
        )
        tl.store(place, total.to(out.dtype.element_ty), inside)
