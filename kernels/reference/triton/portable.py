"""The persistent Triton GEMM that runs on any Triton backend, and in the interpreter.

It keeps to what Triton 3.2 has, which is the version behind Ascend's. It calls no other
`triton.jit` function, not even `tl.cdiv` or `tl.zeros`: the interpreter could follow such a call
only if TRITON_INTERPRET were set for the whole process.
"""

import inspect

import triton
import triton.language as tl


def gemm(
    a: tl.tensor,
    a_outer: tl.tensor,
    a_inner: tl.tensor,
    a_row: tl.tensor,
    a_column: tl.tensor,
    b: tl.tensor,
    b_outer: tl.tensor,
    b_inner: tl.tensor,
    b_row: tl.tensor,
    b_column: tl.tensor,
    out: tl.tensor,
    out_outer: tl.tensor,
    out_inner: tl.tensor,
    out_row: tl.tensor,
    out_column: tl.tensor,
    c: tl.tensor,
    c_outer: tl.tensor,
    c_inner: tl.tensor,
    c_row: tl.tensor,
    c_column: tl.tensor,
    has_c: tl.tensor,
    scale_a: tl.tensor,
    scale_a_step: tl.tensor,
    scale_b: tl.tensor,
    scale_b_step: tl.tensor,
    scale_out: tl.tensor,
    has_scale_out: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    outer: tl.tensor,
    inner: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    b_width: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    PRECISION: tl.constexpr,
    FP8: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Each program walks over the tiles of `outer` x `inner` products.

    The four numbers after an operand are its strides. B may be read up to column `b_width`.
    Triton passes floats as f32, so for an f64 accumulator `alpha` and `beta` are an f64's bits.
    """
    if tl.float64 == ACCUMULATOR:
        alpha = tl.cast(tl.cast(alpha, tl.int64), tl.float64, bitcast=True)
        beta = tl.cast(tl.cast(beta, tl.int64), tl.float64, bitcast=True)
    down = (tl.cast(m, INDEX) + BLOCK_M - 1) // BLOCK_M
    across = (tl.cast(n, INDEX) + BLOCK_N - 1) // BLOCK_N
    steps = (tl.cast(k, INDEX) + BLOCK_K - 1) // BLOCK_K
    tiles = down * across
    for number in range(tl.program_id(0), tiles * outer * inner, tl.num_programs(0)):
        batch, tile = number // tiles, number % tiles
        i, j = batch // inner, batch % inner
        rows = (tile // across * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
        columns = (tile % across * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
        a_rows = a + i * a_outer + j * a_inner + rows * a_row
        b_columns = b + i * b_outer + j * b_inner + columns * b_column
        in_a, in_b = rows < m, columns < b_width
        total = tl.full((BLOCK_M, BLOCK_N), 0, ACCUMULATOR)
        for step in range(steps):
            ks = tl.cast(step, INDEX) * BLOCK_K + tl.arange(0, BLOCK_K)
            a_ks, b_ks = ks[None, :], ks[:, None]
            total = tl.dot(
                tl.load(a_rows + a_ks * a_column, in_a & (a_ks < k), 0.0),
                tl.load(b_columns + b_ks * b_row, in_b & (b_ks < k), 0.0),
                total,
                input_precision=PRECISION,
                max_num_imprecise_acc=BLOCK_K if FP8 else None,
                out_dtype=ACCUMULATOR,
            )
        inside = in_a & (columns < n)
        total *= alpha
        if FP8:
            total *= tl.load(scale_a + rows * scale_a_step, in_a, 1.0)
            total *= tl.load(scale_b + columns * scale_b_step, columns < n, 1.0)
        if has_c:
            c_tile = c + i * c_outer + j * c_inner + rows * c_row + columns * c_column
            total += tl.load(c_tile, inside, 0.0).to(ACCUMULATOR) * beta
        if FP8:
            total *= tl.load(scale_out, has_scale_out != 0, 1.0)
        out_tile = out + i * out_outer + j * out_inner + rows * out_row + columns * out_column
        tl.store(out_tile, total.to(out.dtype.element_ty), inside)


def _compiled(*specialised: str) -> triton.JITFunction:
    """Triton compiles again for each argument that is 1 or a multiple of 16, unless told not to."""
    names = inspect.signature(gemm).parameters
    return triton.jit(
        gemm, do_not_specialize=[n for n in names if n.islower() and n not in specialised]
    )


general = _compiled()
"""One binary for all layouts."""
aligned = _compiled(
    *(f"{name}{part}" for name in "ab" for part in ("", "_outer", "_inner", "_row", "_column")),
    "k",
    "b_width",
)
"""Loads whole vectors. Its caller makes each of these arguments 1 or a multiple of 16."""
