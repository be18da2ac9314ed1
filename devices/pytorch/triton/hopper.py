"""Chooses among the Triton kernels for NVIDIA Hopper and later. This imports Triton."""

from collections.abc import Iterator
from math import prod
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from xconform.devices.pytorch.tensors import tensor
from xconform.devices.pytorch.triton.descriptors import descriptor, is_aligned
from xconform.devices.pytorch.triton.launch import Tiles, is_large, is_large_size, portable
from xconform.devices.pytorch.triton.launches import Launch
from xconform.devices.pytorch.triton.operands import Operands
from xconform.kernels import DType
from xconform.kernels.operations import BlockScaled, Grouped, Quantized
from xconform.kernels.reference.triton import hopper, hopper_families

_HALVES = (DType.F16, DType.BF16)
_GROUPED = Tiles(128, 128, 64, warps=4, stages=3, sharing=2)
_MOST_GROUPS = 32
# So many multiplications take the portable kernel about 75 us on an H200: more than a launch.
_WORTH_A_LAUNCH = 2**33
# Gluon is experimental, so it is used only in the releases that are known to compile our kernels.
_GLUON_RELEASES = ("3.6.", "3.7.", "3.8.", "3.9.")


def has_gluon() -> bool:
    return str(triton.__version__).startswith(_GLUON_RELEASES)


def _suits_warp_groups(out: torch.Tensor) -> bool:
    """Whether the Gluon GEMM can give this output. Only Hopper has its matrix instructions."""
    # A descriptor stores whole groups of 16 bytes, which would overrun a ragged row.
    is_whole = out.itemsize == 2 and is_aligned(out, 8) and out.shape[1] % 8 == 0
    return is_whole and has_gluon() and triton.runtime.driver.active.get_current_target().arch == 90


def launches(operands: Operands, cores: int, shared_bytes: int) -> Iterator[Launch]:
    """The tuned kernels take no batch, so a batch of long products has a launch for each."""
    is_long = prod(operands.sizes) >= _WORTH_A_LAUNCH
    for part in operands.unbatched() if is_long and operands.batches > 1 else [operands]:
        yield (dense if suits(part) else portable)(part, cores, shared_bytes)


def suits(operands: Operands) -> bool:
    """f32 and f64 have no matrix instruction that reads shared memory, so they gain nothing."""
    return (
        operands.dtype not in (DType.F32, DType.F64)
        and operands.batches == 1
        and operands.out.stride(3) == 1
        and max(operands.sizes) < 2**30
        and (is_large(operands) or _has_few_rows(operands))
    )


def _has_few_rows(operands: Operands) -> bool:
    m, n, k = operands.sizes
    narrow = operands.dtype in _HALVES and operands.out.itemsize == 2
    return narrow and m < 64 and min(n, k) >= 1024


def dense(operands: Operands, cores: int, shared_bytes: int) -> Launch:
    a, b, out = operands.a[0, 0], operands.b[0, 0], operands.out[0, 0]
    only_scales = operands.c is None and operands.alpha == 1 and operands.scale_out is None
    is_float = not operands.dtype.is_integer
    if is_float and only_scales and not _has_few_rows(operands) and _suits_warp_groups(out):
        from xconform.devices.pytorch.triton import gluon

        if operands.scale_a and operands.scale_b:
            tables = (
                tensor(operands.scale_a).expand(len(a), 1),
                tensor(operands.scale_b).expand(1, out.shape[1]).T,
            )
            return gluon.gemm(a, b, out, cores, "rows", tables)
        return gluon.gemm(a, b, out, cores)
    tiles = _fitted(_fused_tiles(operands, cores), operands.dtype, shared_bytes)
    # Matrix instructions take B by row only in the 16-bit types.
    by_column = operands.dtype not in _HALVES or b.stride(0) == 1
    c = out if operands.c is None else operands.c[0, 0]
    arguments = (
        descriptor(a, tiles.m, tiles.k),
        descriptor(b.T, tiles.n, tiles.k) if by_column else descriptor(b, tiles.k, tiles.n),
        *(out, out.stride(0), c, *c.stride(), *operands.scalars(), *operands.sizes),
    )
    may_add = operands.c is not None or tiles.n < 256 or out.itemsize > 2
    options = _options(tiles, BLOCK_N=tiles.n, B_BY_COLUMN=by_column, BAND=16, MAY_ADD=may_add)
    grid = min(tiles.sharing * cores, tiles.count(operands)), 1, 1
    return Launch(hopper.fused, grid, arguments, options | {"launch_pdl": True})


def _fused_tiles(operands: Operands, cores: int) -> Tiles:
    dtype = operands.dtype
    if _has_few_rows(operands):
        return _few_rows_tiles(*operands.sizes[:2], cores)
    return Tiles(128, 256 if dtype in _HALVES else 128, 128 // dtype.itemsize, warps=8, stages=4)


def _few_rows_tiles(m: int, n: int, cores: int) -> Tiles:
    """The best of two dozen tilings on an H200. Each tile gets a program of its own."""
    rows = min(max(triton.next_power_of_2(m), 8), 32)  # rows past the edge load slowly
    if n >= 0.8 * 128 * cores:  # wide tiles won on 85% of the cores, and lost on 65%
        return Tiles(rows, 128, 128, warps=4, stages=4, sharing=8)
    # With 32 rows, five stages would leave room for only one program on a core.
    return Tiles(rows, 32, 256, warps=2, stages=5 if rows < 32 else 3, sharing=8)


def _fitted(tiles: Tiles, dtype: DType, shared_bytes: int) -> Tiles:
    while tiles.shared_bytes(dtype) + tiles.m * tiles.n > shared_bytes:
        tiles = tiles._replace(stages=tiles.stages - 1)
    return tiles


def _options(tiles: Tiles, **constants: object) -> dict[str, Any]:
    return {**constants, "num_warps": tiles.warps, "num_stages": tiles.stages}


def family(call: Any, cores: int, shared_bytes: int) -> Launch | None:
    """For the forms of integer weights, of block scales and of groups that models have."""
    problem = call.problem
    if problem.out_dtype not in _HALVES or not problem.k or max(problem.size) >= 2**22:
        return None
    tensors = {name: tensor(getattr(call, name)) for name in problem.operands}
    if isinstance(problem, Quantized) and problem.dtype is DType.W4A16:
        return _int4(problem, tensors)
    if isinstance(problem, BlockScaled) and problem.dtype is DType.E4M3_BLOCK:
        return _block_scaled(problem, tensors, cores)
    if isinstance(problem, Grouped):
        return _grouped(problem, tensors, cores, _fitted(_GROUPED, problem.dtype, shared_bytes))
    return None


def _int4(problem: Quantized, tensors: dict[str, torch.Tensor]) -> Launch | None:
    inputs = [tensors.get(name, tensors["scales"]) for name in ("a", "q", "scales", "zeros")]
    is_whole = problem.k % 128 == 0 and problem.group % 128 == 0
    if not (is_whole and problem.m <= 2**16 and all(map(is_aligned, inputs)) and has_gluon()):
        return None
    from xconform.devices.pytorch.triton import gluon

    return gluon.int4(problem, inputs, tensors["out"])


def _block_scaled(
    problem: BlockScaled, tensors: dict[str, torch.Tensor], cores: int
) -> Launch | None:
    a, b, out = tensors["a"], tensors["b"], tensors["out"]
    tables = tensors["scale_a"], tensors["scale_b"]
    is_usual = problem.lines == (1, 128) and a.dtype == b.dtype and is_large_size(problem.size)
    # The kernel finds a scale by a 32-bit offset.
    is_near = all(problem.layouts[name].span < 2**31 for name in ("scale_a", "scale_b"))
    if not (is_usual and is_near and _suits_warp_groups(out)):
        return None
    from xconform.devices.pytorch.triton import gluon

    return gluon.gemm(a, b, out, cores, "blocks", tables)


def _grouped(
    problem: Grouped, tensors: dict[str, torch.Tensor], cores: int, tiles: Tiles
) -> Launch | None:
    a, b, out, groups = tensors["a"], tensors["b"], tensors["out"], len(problem.ends)
    if problem.ragged != "M" or groups > _MOST_GROUPS or min(problem.size) < 64 or problem.n % 16:
        return None
    by_column = b.stride(1) == 1
    b, block = (b.mT, [tiles.n, tiles.k]) if by_column else (b, [tiles.k, tiles.n])
    if not (is_aligned(a, 8) and is_aligned(b, 8) and b.stride(0) and out.data_ptr() % 16 == 0):
        return None
    arguments = (
        TensorDescriptor.from_tensor(a, [tiles.m, tiles.k]),
        TensorDescriptor.from_tensor(b, [1, *block]),
        *(out, tensors["offsets"], tensors["offsets"].stride(0), groups, problem.n, problem.k),
    )
    options = _options(tiles, BLOCK_N=tiles.n, B_BY_COLUMN=by_column, GROUPS=_MOST_GROUPS)
    return Launch(hopper_families.grouped, (tiles.sharing * cores, 1, 1), arguments, options)
