"""A few rows times int4 weights, in Gluon, which is Triton's lower-level dialect.

The weights go from memory into the registers that the matrix units read. A sum does not depend on
the order of K, so each thread multiplies the 32 weights of its own 16 bytes, in the order in which
they are cheapest to unpack, and takes the activations in that order too.

Loaded tensors have four axes: the warp, the line of the weights or of A, the four threads that
share a line, and a thread's run along K.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from xconform.kernels.reference.triton.hopper import wait_for_earlier_kernels

# For a word: its nibbles i and i + 4, each in the low bits of the bf16 number 128.
_SPREAD = gl.constexpr("""{
  .reg .b32 pair;
  lop3.b32 pair, $8, 0x000f000f, 0x43004300, 0xea;
  mov.b32 {$0, $4}, pair;
  shr.b32 pair, $8, 4;
  lop3.b32 pair, pair, 0x000f000f, 0x43004300, 0xea;
  mov.b32 {$1, $5}, pair;
  shr.b32 pair, $8, 8;
  lop3.b32 pair, pair, 0x000f000f, 0x43004300, 0xea;
  mov.b32 {$2, $6}, pair;
  shr.b32 pair, $8, 12;
  lop3.b32 pair, pair, 0x000f000f, 0x43004300, 0xea;
  mov.b32 {$3, $7}, pair;
}""")


@gluon.jit(do_not_specialize=["out", "m", "n", "slices", "adds", "subtracts"])
def int4(
    a: gl.tensor, a_row: gl.tensor, q: gl.tensor, q_row: gl.tensor,
    scales: gl.tensor, scales_row: gl.tensor, zeros: gl.tensor, zeros_row: gl.tensor,
    out: gl.tensor, m: gl.tensor, n: gl.tensor, slices: gl.tensor, share: gl.tensor,
    adds: gl.tensor, subtracts: gl.tensor, BLOCK_M: gl.constexpr, BLOCK_N: gl.constexpr,
) -> None:  # fmt: skip
    """K is cut into `slices` of 128, of which `share` have one scale. Each warp takes its own.

    The weight is the left factor. Scales and zero points are applied to the sums.
    """
    dtype: gl.constexpr = a.dtype.element_ty
    WARPS: gl.constexpr = gl.num_warps()
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [WARPS, 1, 1], [1, 16, 8])
    WORDS: gl.constexpr = _runs_of(4, WARPS)
    INPUTS: gl.constexpr = _runs_of(32, WARPS)
    left, top = gl.program_id(0) * BLOCK_N, gl.program_id(1) * BLOCK_M
    # Columns past the edge repeat the last one, and are not stored.
    lines = gl.minimum(left + _axis(BLOCK_N, 1, WORDS), n - 1).to(gl.int64)
    words = (q + lines * q_row).to(gl.pointer_type(gl.int32))
    words += 4 * _axis(4, 2, WORDS) + _axis(4, 3, WORDS)
    tokens = top + _axis(BLOCK_M, 1, INPUTS)
    inputs = a + tokens.to(gl.int64) * a_row + (32 * _axis(4, 2, INPUTS) + _axis(32, 3, INPUTS))
    columns = gl.minimum(left + _axis(BLOCK_N, 1, SUMS), n - 1)
    nothing = gl.zeros((WARPS, BLOCK_N, BLOCK_M), gl.float32, SUMS)
    ones = gl.full((WARPS, BLOCK_N, 128), 1, dtype, gl.DotOperandLayout(0, SUMS, 2))
    total = nothing
    wait_for_earlier_kernels()
    for first in range(0, slices, WARPS):
        now = first + _axis(WARPS, 0, WORDS)
        codes = _nibbles(gl.load(words + now * 16, now < slices, 0)).to(dtype)
        now = first + _axis(WARPS, 0, INPUTS)
        x = gl.load(inputs + now * 128, (now < slices) & (tokens < m), 0.0)
        now = first + _axis(WARPS, 0, SUMS)
        group = (now // share).to(gl.int64)
        scale = gl.load(scales + group * scales_row + columns, now < slices, 0.0).to(gl.float32)
        zero = gl.load(zeros + group * zeros_row + columns, now < slices, 0.0).to(gl.float32)
        x = x.reshape(WARPS, BLOCK_M, 4, 4, 2, 4).permute(0, 1, 2, 3, 5, 4)  # as the nibbles are
        x = _factor(x, 1, SUMS)
        part, sums = mma_v2(_factor(codes, 0, SUMS), x, nothing), mma_v2(ones, x, nothing)
        less = 128 + gl.where(subtracts > 0, zero, 8.0)
        total += part * scale + sums * (gl.where(adds > 0, zero, 0.0) - less * scale)
    # Each thread gathers the sums of all the warps for one element.
    GATHERED: gl.constexpr = gl.BlockedLayout(
        [WARPS, 1, 1], [1, 16, 2], [1, BLOCK_N // 16, WARPS * 16 // BLOCK_N], [1, 2, 0]
    )
    total = gl.sum(gl.convert_layout(total, GATHERED), 0, keep_dims=True)
    columns, rows = left + _axis(BLOCK_N, 1, GATHERED), top + _axis(BLOCK_M, 2, GATHERED)
    gl.store(out + rows.to(gl.int64) * n + columns, total.to(dtype), (rows < m) & (columns < n))


@gluon.constexpr_function
def _runs_of(length: int, warps: int) -> Any:
    return gl.BlockedLayout([1, 1, 1, length], [1, 8, 4, 1], [warps, 1, 1, 1], [3, 2, 1, 0])


@gluon.constexpr_function
def _along(axis: int, layout: Any) -> Any:
    for other in reversed(range(layout.rank)):
        if other != axis:
            layout = gl.SliceLayout(other, layout)
    return layout


@gluon.jit
def _axis(SIZE: gl.constexpr, AXIS: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tensor:
    """The indices along one axis of a layout, with a length of 1 along the others."""
    indices = gl.arange(0, SIZE, _along(AXIS, LAYOUT))
    RANK: gl.constexpr = LAYOUT.rank
    for other in gl.static_range(RANK):
        if other != AXIS:
            indices = gl.expand_dims(indices, other)
    return indices


@gluon.jit
def _nibbles(words: gl.tensor) -> gl.tensor:
    """Each plus 128, in bf16. Those of a word come in the order 0, 4, 1, 5, 2, 6, 3, 7."""
    each = gl.inline_asm_elementwise(
        _SPREAD, "=h,=h,=h,=h,=h,=h,=h,=h,r", [words], (gl.bfloat16,) * 8, is_pure=True, pack=1
    )
    low = gl.join(gl.join(each[0], each[2]), gl.join(each[1], each[3]))
    high = gl.join(gl.join(each[4], each[6]), gl.join(each[5], each[7]))
    return gl.join(low, high)


@gluon.jit
def _factor(runs: gl.tensor, SIDE: gl.constexpr, SUMS: gl.constexpr) -> gl.tensor:
    """The left or the right factor, with K renumbered so that nothing moves between threads."""
    WARPS: gl.constexpr = runs.shape[0]
    LINES: gl.constexpr = runs.shape[1]
    factor = runs.reshape(WARPS, LINES, 4, 16, 2).permute(0, 1, 3, 2, 4).reshape(WARPS, LINES, 128)
    if SIDE == 1:
        factor = factor.permute(0, 2, 1)
    return gl.convert_layout(factor, gl.DotOperandLayout(SIDE, SUMS, 2), assert_trivial=True)
