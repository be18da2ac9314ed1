"""The warp-specialised GEMM for NVIDIA Hopper, in Gluon, which is Triton's lower-level dialect.

One warp loads tiles into a ring of stages in shared memory. Two groups of four warps each multiply
half of a tile's rows, in strips of 64. The groups never wait for each other, so the matrix units
work for one while the other scales or stores its sums.

A stage has two barriers: `full` opens when its loads have landed, and `empty` when both groups have
read it. Each role counts its steps along K over all its tiles, and that `count` gives the stage and
the phase of its barriers. Descriptors load zeros past an edge, and store nothing there.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    async_copy,
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from xconform.kernels.reference.triton.hopper import corner, wait_for_earlier_kernels

STRIP = gl.constexpr(64)
"""The rows of one matrix instruction, and of a block of A and of the output."""

# Releases of Triton after 3.6 have shorter names for these.
_load_block = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
_store_block = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
_load_elements = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared


@gluon.jit(
    do_not_specialize=["m", "n", "k", "scale_a", "a_line", "a_step", "scale_b", "b_line", "b_step"]
)
def gemm(
    a: tma.tensor_descriptor, b: tma.tensor_descriptor, out: tma.tensor_descriptor,
    m: gl.tensor, n: gl.tensor, k: gl.tensor,
    scale_a: gl.tensor, a_line: gl.tensor, a_step: gl.tensor,
    scale_b: gl.tensor, b_line: gl.tensor, b_step: gl.tensor,
    BLOCK_M: gl.constexpr, BLOCK_N: gl.constexpr, B_BY_COLUMN: gl.constexpr, BAND: gl.constexpr,
    SCALES: gl.constexpr, STAGES: gl.constexpr,
) -> None:  # fmt: skip
    """out = A @ B. A block of `out` is one strip of a tile.

    `SCALES` is "none" in the 16-bit types. In fp8 it is "rows", for a scale on each row of A and
    column of B, or "blocks", for 1x128 by 128x128. A table's strides are its `line` and `step`.
    """
    STRIPS: gl.constexpr = STAGES * BLOCK_M // STRIP
    lefts = gl.allocate_shared_memory(a.dtype, [STRIPS, STRIP, a.block_shape[1]], a.layout)
    rights = _buffers(b, STAGES)
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), 1)
        mbarrier.init(empty.index(stage), 2)
    # Block scales pass through the ring too: those of each strip, and then copies of B's.
    SLOTS: gl.constexpr = STRIPS + STAGES if SCALES == "blocks" else 1
    slots = gl.allocate_shared_memory(
        gl.float32, [SLOTS, STRIP], gl.SwizzledSharedLayout(1, 1, 1, [0])
    )
    upper, lower = _buffers(out, BLOCK_M // 2 // STRIP), _buffers(out, BLOCK_M // 2 // STRIP)
    fence_async_shared()
    wait_for_earlier_kernels()
    ring, sizes = (lefts, rights, slots, full, empty), (m, n, k)
    scales = scale_a, a_line, a_step, scale_b, b_line, b_step
    # The loader needs 40 registers a thread, which leaves 232 for each of the groups.
    gl.warp_specialize(
        [
            (
                _multiply,
                (out, upper, ring, sizes, scales, 0, BLOCK_M, BLOCK_N, B_BY_COLUMN, BAND, SCALES),
            ),
            (
                _multiply,
                (out, lower, ring, sizes, scales, 1, BLOCK_M, BLOCK_N, B_BY_COLUMN, BAND, SCALES),
            ),
            (_load, (a, b, ring, sizes, scales, BLOCK_M, BLOCK_N, B_BY_COLUMN, BAND, SCALES)),
        ],
        [4, 1],
        [232, 40],
    )


@gluon.jit
def _buffers(descriptor: tma.tensor_descriptor, COUNT: gl.constexpr) -> gl.shared_memory_descriptor:
    SHAPE: gl.constexpr = [COUNT, descriptor.block_shape[0], descriptor.block_shape[1]]
    return gl.allocate_shared_memory(descriptor.dtype, SHAPE, descriptor.layout)


@gluon.jit
def _load(
    a: tma.tensor_descriptor, b: tma.tensor_descriptor,
    ring: gl.tuple, sizes: gl.tuple, scales: gl.tuple,
    BLOCK_M: gl.constexpr, BLOCK_N: gl.constexpr, B_BY_COLUMN: gl.constexpr, BAND: gl.constexpr,
    SCALES: gl.constexpr,
) -> None:  # fmt: skip
    lefts, rights, slots, full, empty = ring
    scale_a, a_line, a_step, scale_b, b_line, b_step = scales
    m, n, k = sizes
    STAGES: gl.constexpr = full.shape[0]
    STRIPS: gl.constexpr = BLOCK_M // STRIP
    lines = gl.arange(0, STRIP, gl.BlockedLayout([1], [32], [1], [0]))
    tiles, count = gl.cdiv(m, BLOCK_M) * gl.cdiv(n, BLOCK_N), 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = corner(tile, m, n, BLOCK_M, BLOCK_N, BAND)
        for step in range(gl.cdiv(k, a.block_shape[1])):
            stage, start = count % STAGES, step * a.block_shape[1]
            filled = full.index(stage)
            # On a new barrier, a wait for the phase before the first returns at once.
            mbarrier.wait(empty.index(stage), (count // STAGES + 1) % 2)
            if SCALES == "blocks":
                for strip in gl.static_range(STRIPS):
                    rows = gl.minimum(row + strip * STRIP + lines, m - 1)
                    slot = slots.index(stage * STRIPS + strip)
                    _load_elements(slot, scale_a + (rows * a_line + step * a_step))
                same = column // 128 * b_line + step * b_step + 0 * lines
                slot = slots.index(STAGES * STRIPS + stage)
                _load_elements(slot, scale_b + same)
                async_copy.mbarrier_arrive(filled)
            mbarrier.expect(filled, STRIPS * a.block_type.nbytes + b.block_type.nbytes)
            place = [column, start] if B_BY_COLUMN else [start, column]
            _load_block(b, place, filled, rights.index(stage))
            for strip in gl.static_range(STRIPS):
                left = lefts.index(stage * STRIPS + strip)
                _load_block(a, [row + strip * STRIP, start], filled, left)
            count += 1


@gluon.jit
def _multiply(
    out: tma.tensor_descriptor, results: gl.shared_memory_descriptor,
    ring: gl.tuple, sizes: gl.tuple, scales: gl.tuple, GROUP: gl.constexpr,
    BLOCK_M: gl.constexpr, BLOCK_N: gl.constexpr, B_BY_COLUMN: gl.constexpr, BAND: gl.constexpr,
    SCALES: gl.constexpr,
) -> None:  # fmt: skip
    scale_a, a_line, _, scale_b, b_line, _ = scales
    m, n, k = sizes
    OWN: gl.constexpr = BLOCK_M // 2 // STRIP
    BLOCK_K: gl.constexpr = ring[0].shape[2]
    # A step is four matrix instructions deep.
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, BLOCK_N, BLOCK_K // 4])
    zeros = gl.zeros((STRIP, BLOCK_N), gl.float32, SUMS)
    tiles, steps, count = gl.cdiv(m, BLOCK_M) * gl.cdiv(n, BLOCK_N), gl.cdiv(k, BLOCK_K), 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = corner(tile, m, n, BLOCK_M, BLOCK_N, BAND)
        row += GROUP * OWN * STRIP
        if SCALES == "rows":
            # They are loaded now to hide the latency, and take one register each until used.
            by_column = _scales(scale_b, b_line, column, n, BLOCK_N)
            by_row: gl.tuple = ()
            for strip in gl.static_range(OWN):
                by_row += (_scales(scale_a, a_line, row + strip * STRIP, m, STRIP),)
        if SCALES == "none":
            totals = (_sum_16_bits(ring, zeros, count, steps, GROUP, B_BY_COLUMN),)
        else:
            totals = _sum_fp8(ring, zeros, count, steps, GROUP, OWN, SCALES == "blocks")
        count += steps
        for strip in gl.static_range(OWN):
            total = totals[strip]
            if SCALES == "rows":
                total *= gl.convert_layout(by_row[strip], gl.SliceLayout(1, SUMS))[:, None]
                total *= gl.convert_layout(by_column, gl.SliceLayout(0, SUMS))[None, :]
            tma.store_wait(OWN - 1)  # for the store that last read this buffer
            results.index(strip).store(total.to(out.dtype))
            fence_async_shared()
            _store_block(out, [row + strip * STRIP, column], results.index(strip))
    tma.store_wait(0)


@gluon.jit
def _scales(
    table: gl.tensor, line: gl.tensor, first: gl.tensor, end: gl.tensor, COUNT: gl.constexpr
) -> gl.tensor:
    lines = first + gl.arange(0, COUNT, gl.BlockedLayout([1], [32], [4], [0]))
    return gl.load(table + lines.to(gl.int64) * line, lines < end, 1.0)


@gluon.jit
def _sum_16_bits(
    ring: gl.tuple, total: gl.tensor, first: gl.tensor, steps: gl.tensor,
    GROUP: gl.constexpr, B_BY_COLUMN: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    """The sums of a group's one strip. Each step is issued before the one ahead of it has ended."""
    lefts, rights, _, full, empty = ring
    STAGES: gl.constexpr = full.shape[0]
    for step in range(steps):
        count = first + step
        stage = count % STAGES
        mbarrier.wait(full.index(stage), count // STAGES % 2)
        right = rights.index(stage).permute((1, 0)) if B_BY_COLUMN else rights.index(stage)
        running = warpgroup_mma(lefts.index(2 * stage + GROUP), right, total, is_async=True)
        total = warpgroup_mma_wait(1, [running])
        mbarrier.arrive(empty.index((count + STAGES - 1) % STAGES), pred=step > 0)
    total = warpgroup_mma_wait(0, [total])
    mbarrier.arrive(empty.index((first + steps - 1) % STAGES))
    return total


@gluon.jit
def _sum_fp8(
    ring: gl.tuple, zeros: gl.tensor, first: gl.tensor, steps: gl.tensor,
    GROUP: gl.constexpr, OWN: gl.constexpr, SCALED: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    """The sums of a group's `OWN` strips, moved to f32 at each step: the fp8 units keep 14 bits."""
    lefts, rights, slots, full, empty = ring
    STAGES: gl.constexpr = full.shape[0]
    ROWS: gl.constexpr = gl.SliceLayout(1, zeros.type.layout)
    totals = (zeros,) * OWN
    # The loop must not start at `first`: before Triton 3.8, a value that only bounds an inner loop
    # is taken for unused, and is no longer carried from tile to tile.
    for step in range(steps):
        count = first + step
        stage = count % STAGES
        updated: gl.tuple = ()
        for strip in gl.static_range(OWN):
            # The second wait returns at once. Without it and `_pinned`, the compilers overlap the
            # strips, which takes more registers than there are.
            mbarrier.wait(full.index(stage), count // STAGES % 2)
            own, right = (2 * stage + GROUP) * OWN + strip, rights.index(stage).permute((1, 0))
            running = warpgroup_mma(lefts.index(own), right, zeros, use_acc=False, is_async=True)
            if SCALED:
                scale = slots.index(own).load(ROWS) * slots.index(lefts.shape[0] + stage).load(ROWS)
            part = warpgroup_mma_wait(0, [running])
            if strip == OWN - 1:
                mbarrier.arrive(empty.index(stage))
            updated += (_pinned(totals[strip] + (part * scale[:, None] if SCALED else part)),)
        totals = updated
    return totals


@gluon.jit
def _pinned(x: gl.tensor) -> gl.tensor:
    """The same numbers, which the compiler has to have computed by this point."""
    return gl.inline_asm_elementwise("", "=f,0", [x], gl.float32, is_pure=False, pack=1)
