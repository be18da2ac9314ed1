"""The persistent Triton GEMM for NVIDIA GPUs with tensor descriptors: Hopper and later.

Descriptors fill what lies past an edge with zeros, so loads need no masks.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def wait_for_earlier_kernels() -> None:
    """A kernel that is launched with `launch_pdl` must call this before it reads or writes.

    Such a kernel may start while the one before it in the stream still runs, which hides the
    microsecond or two between them. This waits until that one has ended and its writes can be seen,
    and then lets the next one start.
    """
    gdc_wait()
    gdc_launch_dependents()


@triton.jit
def corner(
    tile: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BAND: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Tiles run down bands of `BAND` rows, so that those in flight share operands in L2."""
    in_band = BAND * tl.cdiv(n, BLOCK_N)
    first = tile // in_band * BAND
    height = min(tl.cdiv(m, BLOCK_M) - first, BAND)
    return (first + tile % height) * BLOCK_M, tile % in_band // height * BLOCK_N


@triton.jit
def _product(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    row: tl.tensor,
    column: tl.tensor,
    k: tl.tensor,
    BLOCK_N: tl.constexpr,
    B_BY_COLUMN: tl.constexpr,
) -> tl.tensor:
    BLOCK_M: tl.constexpr = a.block_shape[0]
    BLOCK_K: tl.constexpr = a.block_shape[1]
    ACCUMULATOR: tl.constexpr = tl.int32 if a.dtype.is_int() else tl.float32
    # The fp8 units keep 14 bits, so their sums are moved to an f32 total at each step.
    IMPRECISE: tl.constexpr = BLOCK_K if a.dtype.is_fp8() else 0
    # The matrix units take 16 or 64 rows but as few as 8 columns, so a few rows are given as B' A'.
    SWAPPED: tl.constexpr = BLOCK_M < 64
    total = tl.zeros((BLOCK_N, BLOCK_M) if SWAPPED else (BLOCK_M, BLOCK_N), ACCUMULATOR)
    for step in range(tl.cdiv(k, BLOCK_K)):
        left = a.load([row, step * BLOCK_K])
        if B_BY_COLUMN:
            right = b.load([column, step * BLOCK_K]).T
        else:
            right = b.load([step * BLOCK_K, column])
        if SWAPPED:
            left, right = right.T, left.T
        total = tl.dot(left, right, total, max_num_imprecise_acc=IMPRECISE, out_dtype=ACCUMULATOR)
    return total.T if SWAPPED else total


@triton.jit
def halves(total: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Storing a tile in halves leaves shared memory for one more stage of loads."""
    left, right = total.reshape(total.shape[0], 2, total.shape[1] // 2).permute(0, 2, 1).split()
    return left, right


@triton.jit(do_not_specialize=["source", "source_row", "width"])
def realign(
    source: tl.tensor,
    source_row: tl.tensor,
    target: tl.tensor,
    target_row: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Copies rows that start anywhere into rows that start on 16 bytes."""
    parts = tl.cdiv(width, BLOCK)
    row = (tl.program_id(0) // parts).to(tl.int64)
    columns = tl.program_id(0) % parts * BLOCK + tl.arange(0, BLOCK)
    elements = tl.load(source + row * source_row + columns, columns < width)
    tl.store(target + row * target_row + columns, elements, columns < target_row)


_LOOSE = [
    "out", "out_row", "c", "c_row", "c_column", "has_c", "scale_a", "scale_a_step", "scale_b",
    "scale_b_step", "scale_out", "has_scale_out", "alpha", "beta", "m", "n", "k",
]  # fmt: skip


@triton.jit(do_not_specialize=_LOOSE)
def fused(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    out: tl.tensor,
    out_row: tl.tensor,
    c: tl.tensor,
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
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BLOCK_N: tl.constexpr,
    B_BY_COLUMN: tl.constexpr,
    BAND: tl.constexpr,
    MAY_ADD: tl.constexpr,
) -> None:
    """The product with its epilogue, into a row-major output of any alignment.

    The code that reads C spills registers even where it does not run, so it can be left out.
    """
    BLOCK_M: tl.constexpr = a.block_shape[0]
    tiles = tl.cdiv(m, BLOCK_M) * tl.cdiv(n, BLOCK_N)
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        row, column = corner(tile, m, n, BLOCK_M, BLOCK_N, BAND)
        wait_for_earlier_kernels()  # after the slow divisions. Later waits return at once.
        parts = halves(_product(a, b, row, column, k, BLOCK_N, B_BY_COLUMN))
        rows = (row + tl.arange(0, BLOCK_M)).to(tl.int64)[:, None]
        for half in tl.static_range(2):
            columns = (column + half * (BLOCK_N // 2) + tl.arange(0, BLOCK_N // 2))[None, :]
            inside = (rows < m) & (columns < n)
            total = parts[half] * alpha
            if a.dtype.is_fp8():
                total *= tl.load(scale_a + rows * scale_a_step, rows < m, 1.0)
                total *= tl.load(scale_b + columns * scale_b_step, columns < n, 1.0)
            if MAY_ADD and has_c:
                addend = tl.load(c + rows * c_row + columns.to(tl.int64) * c_column, inside, 0.0)
                total += addend.to(total.dtype) * beta
            if a.dtype.is_fp8():
                total *= tl.load(scale_out, has_scale_out != 0, 1.0)
            tl.store(out + rows * out_row + columns, total.to(out.dtype.element_ty), inside)
