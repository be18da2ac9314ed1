"""Launches the Triton kernels of the operations beyond the dense one. This imports Triton."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
import triton
from triton import cdiv

from xconform.devices.pytorch.tensors import tensor
from xconform.devices.pytorch.triton.launches import Launch
from xconform.kernels import DType
from xconform.kernels.dtypes import widen
from xconform.kernels.operations import BlockScaled, Grouped, Quantized
from xconform.kernels.operations.block_scaled import e2m1
from xconform.kernels.reference.triton import families

Made = Callable[[Any], Any]
"""Makes a function into a kernel: compiled, or interpreted."""


@cache
def compiled(function: Any) -> Any:
    """One binary for all sizes and layouts."""
    names = [name for name in inspect.signature(function).parameters if name.islower()]
    return triton.jit(function, do_not_specialize=names)


def launch(call: Any, made: Made, tile: int, cores: int) -> Launch:
    problem = call.problem
    tensors = {name: tensor(getattr(call, name)) for name in problem.operands}
    tiles = cdiv(problem.m, tile) * cdiv(problem.n, tile)
    options = {"TILE": tile, "BLOCK_K": tile // 2 if tile < 128 else tile}
    if isinstance(problem, Grouped):
        grid = min(tiles, cdiv(4 * cores, len(problem.ends))), len(problem.ends), 1
        return Launch(made(families.grouped), grid, _grouped(problem, tensors), options)
    if isinstance(problem, Quantized):
        options |= {"NIBBLES": int(problem.dtype is DType.W4A16), "num_stages": 1}
        return Launch(
            made(families.quantized), (tiles, 1, 1), _quantized(problem, tensors), options
        )
    options = {"TILE": tile, "BLOCK": problem.block, "num_stages": 1}
    return Launch(
        made(families.block_scaled), (tiles, 1, 1), _block_scaled(problem, tensors), options
    )


def _quantized(problem: Quantized, tensors: dict[str, torch.Tensor]) -> list[object]:
    inputs = (tensors.get(name, tensors["scales"]) for name in ("a", "q", "scales", "zeros"))
    kinds = (int(problem.zero_points == kind) for kind in ("added", "subtracted"))
    strided = [argument for x in inputs for argument in (x, *x.stride())]
    return [*strided, tensors["out"], *problem.size, problem.group or max(problem.k, 1), *kinds]


def _grouped(problem: Grouped, tensors: dict[str, torch.Tensor]) -> list[object]:
    a, b, out = ((x, *(0, *x.stride())[-3:]) for x in map(tensors.__getitem__, ("a", "b", "out")))
    offsets = tensors.get("offsets", tensors["out"].new_empty(1, dtype=torch.int32))
    ragged = "MNK".index(problem.ragged) + 1 if problem.ragged else 0
    return [*a, *b, *out[:2], offsets, offsets.stride(0), *problem.size, ragged]


def _block_scaled(problem: BlockScaled, tensors: dict[str, torch.Tensor]) -> list[object]:
    place, arguments = tensors["out"].device, list[object]()
    for name, x in (("a", tensors["a"]), ("b", tensors["b"].T)):
        dtype = problem.dtype_of(name)
        arguments += [
            x.view(torch.uint8),
            *x.stride(),
            _codes(dtype, place),
            int(dtype is DType.U8),
        ]
    for name, lines in zip(("scale_a", "scale_b"), problem.lines, strict=True):
        x = tensors[name]
        arguments += [x.view(torch.uint8) if x.itemsize == 1 else x, *x.stride(), lines]
    codes = _codes(DType.E4M3 if problem.block != 32 else DType.E8M0, place)
    arguments += [codes, int(problem.storage == "swizzled")]
    arguments += [tensors.get(name, codes) for name in ("global_a", "global_b")]
    return [*arguments, int(problem.has_globals), tensors["out"], *problem.size]


@cache
def _codes(dtype: DType, place: torch.device) -> torch.Tensor:
    """The value of each byte or, for pairs of fp4, of each half."""
    numbers = widen(np.arange(256, dtype=np.uint8).view(dtype.numpy), np.float32)
    return torch.tensor(e2m1(numbers)[:32:2] if dtype is DType.U8 else numbers, device=place)
