"""Tensor descriptors, through which NVIDIA Hopper and later copy tiles. This imports Triton."""

from typing import Any

import torch
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

from xconform.devices.pytorch.triton.launches import Launch
from xconform.devices.pytorch.triton.operands import rows_aligned
from xconform.kernels.reference.triton import hopper


def is_aligned(x: torch.Tensor, elements: int = 16) -> bool:
    return rows_aligned(x[(None,) * (4 - x.ndim)], elements)


def descriptor(matrix: torch.Tensor, rows: int, columns: int) -> Any:
    """For blocks of `rows` by `columns`. Rows that do not start on 16 bytes are first copied.

    It is made on the host and passed by value, so a launch shares no memory with any other.
    """
    height, width = matrix.shape
    if height == 1:  # whose stride is then free to choose
        matrix = matrix.as_strided(matrix.shape, (cdiv(width, 64) * 64, matrix.stride(1)))
    if not is_aligned(matrix, 16 // matrix.itemsize):
        copy = matrix.new_empty(height, cdiv(width, 64) * 64)
        if matrix.stride(1) == 1:
            grid = height * cdiv(width, 2048), 1, 1
            arguments = matrix, matrix.stride(0), copy, copy.stride(0), width
            Launch(hopper.realign, grid, arguments, {"BLOCK": 2048}).run()
        else:
            copy[:, :width] = matrix
        matrix = copy
    return TensorDescriptor(matrix, [height, width], [matrix.stride(0), 1], [rows, columns])
