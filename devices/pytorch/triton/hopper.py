"""Chooses among the Triton kernels for NVIDIA Hopper and later. This imports Triton."""

from typing import Any

import torch
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

from xconform.devices.pytorch.tensors import tensor
from xconform.devices.pytorch.triton.launch import Tiles, is_large
from xconform.devices.pytorch.triton.launches import Launch
from xconform.devices.pytorch.triton.operands import Operands, rows_aligned
from xconform.kernels import DType
from xconform.kernels.operations import Grouped, Quantized
from xconform.kernels.reference.triton import hopper, hopper_families

_HALVES = (DType.F16, DType.BF16)
_WIDE = Tiles(128, 256, 64, warps=8, stages=3)
_NARROW = Tiles(128, 128, 64, warps=4, stages=3, sharing=2)
_FEW_ROWS = Tiles(16, 32, 256, warps=2, stages=5, sharing=2)  # rows past the edge load slowly
_INT4 = Tiles(8, 32, 1024, warps=8, stages=3)
_GROUPED = _NARROW
_MOST_GROUPS = 32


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
    dtype, out = operands.dtype, operands.out
    # Matrix instructions take B by row only in the 16-bit types.
    by_column = dtype not in _HALVES or operands.b.stride(2) == 1
    # A descriptor stores whole groups of 16 bytes, which would overrun a ragged row.
    plain = dtype in _HALVES and out.itemsize == 2 and not operands.has_epilogue
    plain = plain and rows_aligned(out, 8) and out.shape[3] % 8 == 0 and not _has_few_rows(operands)
    tiles = _fitted(
        _plain_tiles(operands, cores) if plain else _fused_tiles(operands), dtype, shared_bytes
    )
    a = _descriptor(operands.a, tiles.m, tiles.k)
    if by_column:
        b = _descriptor(operands.b.mT, tiles.n, tiles.k)
    else:
        b = _descriptor(operands.b, tiles.k, tiles.n)
    options = _options(tiles, BLOCK_N=tiles.n, B_BY_COLUMN=by_column, BAND=16)
    rest: tuple[object, ...]
    if plain:
        kernel, rest = hopper.plain, (_descriptor(out, tiles.m, tiles.n // 2),)
    else:
        c = out if operands.c is None else operands.c
        kernel = hopper.fused
        rest = (out, out.stride(2), c, *c.stride()[2:], *operands.scalars())
        options["MAY_ADD"] = operands.c is not None or tiles.n < _WIDE.n or out.itemsize > 2
    grid = min(tiles.sharing * cores, tiles.count(operands)), 1, 1
    return Launch(kernel, grid, (a, b, *rest, *operands.sizes), options)


def _plain_tiles(operands: Operands, cores: int) -> Tiles:
    """Wide tiles are about 4% faster, unless they leave more cores idle in the last wave."""
    wide_waves, narrow_waves = (-(-tiles.count(operands) // cores) for tiles in (_WIDE, _NARROW))
    return _WIDE if 2 * wide_waves <= 1.04 * narrow_waves else _NARROW


def _fused_tiles(operands: Operands) -> Tiles:
    dtype = operands.dtype
    if _has_few_rows(operands):
        return _FEW_ROWS
    return Tiles(128, 256 if dtype in _HALVES else 128, 128 // dtype.itemsize, warps=8, stages=4)


def _fitted(tiles: Tiles, dtype: DType, shared_bytes: int) -> Tiles:
    while tiles.shared_bytes(dtype) + tiles.m * tiles.n > shared_bytes:
        tiles = tiles._replace(stages=tiles.stages - 1)
    return tiles


def _options(tiles: Tiles, **constants: object) -> dict[str, Any]:
    return {**constants, "num_warps": tiles.warps, "num_stages": tiles.stages}


def _descriptor(stack: torch.Tensor, rows: int, columns: int) -> Any:
    """Made on the host and passed by value, so a launch shares no memory with any other."""
    height, width = stack.shape[2:]
    if height == 1:  # whose stride is then free to choose
        stack = stack.as_strided(stack.shape, (0, 0, cdiv(width, 64) * 64, stack.stride(3)))
    if not rows_aligned(stack, 16 // stack.itemsize):
        copy = stack.new_empty(1, 1, height, cdiv(width, 64) * 64)
        if stack.stride(3) == 1:
            grid = height * cdiv(width, 2048), 1, 1
            arguments = stack, stack.stride(2), copy, copy.stride(2), width
            Launch(hopper.realign, grid, arguments, {"BLOCK": 2048}).run()
        else:
            copy[..., :width] = stack
        stack = copy
    return TensorDescriptor(stack, [height, width], [stack.stride(2), 1], [rows, columns])


def family(call: Any, cores: int, shared_bytes: int) -> Launch | None:
    """For the forms of integer weights and of groups that models have."""
    problem = call.problem
    if problem.out_dtype not in _HALVES or not problem.k or max(problem.size) >= 2**22:
        return None
    tensors = {name: tensor(getattr(call, name)) for name in problem.operands}
    if isinstance(problem, Quantized) and problem.dtype is DType.W4A16:
        return _int4(problem, tensors)
    if isinstance(problem, Grouped):
        return _grouped(problem, tensors, cores, _fitted(_GROUPED, problem.dtype, shared_bytes))
    return None


def _is_aligned(x: torch.Tensor, elements: int = 16) -> bool:
    return rows_aligned(x[(None,) * (4 - x.ndim)], elements)


def _int4(problem: Quantized, tensors: dict[str, torch.Tensor]) -> Launch | None:
    inputs = [tensors.get(name, tensors["scales"]) for name in ("a", "q", "scales", "zeros")]
    (m, n, k), tiles, group = problem.size, _INT4, problem.group or problem.k
    if k % 128 or group % 128 or m > 2**16 or not all(map(_is_aligned, inputs)):
        return None
    arguments = [argument for x in inputs for argument in (x, x.stride(0))]
    kinds = (int(problem.zero_points == kind) for kind in ("added", "subtracted"))
    arguments += [tensors["out"], m, n, k // 128, group // 128, *kinds]
    options = _options(tiles, BLOCK_M=tiles.m, BLOCK_N=tiles.n, SLICES=tiles.k // 128)
    return Launch(hopper_families.int4, (cdiv(n, tiles.n), cdiv(m, tiles.m), 1), arguments, options)


def _grouped(
    problem: Grouped, tensors: dict[str, torch.Tensor], cores: int, tiles: Tiles
) -> Launch | None:
    a, b, out, groups = tensors["a"], tensors["b"], tensors["out"], len(problem.ends)
    if problem.ragged != "M" or groups > _MOST_GROUPS or min(problem.size) < 64 or problem.n % 16:
        return None
    by_column = b.stride(1) == 1
    b, block = (b.mT, [tiles.n, tiles.k]) if by_column else (b, [tiles.k, tiles.n])
    if not (_is_aligned(a, 8) and _is_aligned(b, 8) and b.stride(0) and out.data_ptr() % 16 == 0):
        return None
    arguments = (
        TensorDescriptor.from_tensor(a, [tiles.m, tiles.k]),
        TensorDescriptor.from_tensor(b, [1, *block]),
        *(out, tensors["offsets"], tensors["offsets"].stride(0), groups, problem.n, problem.k),
    )
    options = _options(tiles, BLOCK_N=tiles.n, B_BY_COLUMN=by_column, GROUPS=_MOST_GROUPS)
    return Launch(hopper_families.grouped, (tiles.sharing * cores, 1, 1), arguments, options)
