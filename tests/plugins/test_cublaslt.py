"""How a problem is put to cuBLASLt, which is column-major. Launches need a GPU."""

import numpy as np
import pytest

from xconform.conformance.engine.space.line import Line
from xconform.devices.pytorch.cublaslt import kernel


@pytest.mark.parametrize("size", ["5x7x3", "1x7x3", "5x1x3", "5x7x1", "1x1x1"])
@pytest.mark.parametrize("a", ["row-major", "column-major", "pad4", "column-major+pad1"])
def test_the_library_sees_the_transpose_of_an_operand(size, a):
    problem = Line.parse(f"f32 {size} a={a} batch=2").product
    matrix, memory = kernel._matrix(problem.a, problem.dtype), np.arange(problem.a.span)
    assert matrix.leading >= matrix.rows
    strides = (matrix.batch_stride, 1, matrix.leading)
    shape = (matrix.batches, matrix.rows, matrix.columns)
    stored = np.lib.stride_tricks.as_strided(memory, shape, [x * memory.itemsize for x in strides])
    seen = stored if kernel._is_by_row(problem.a) else stored.swapaxes(1, 2)
    assert np.array_equal(seen, problem.a.over(memory).swapaxes(1, 2))


def test_the_heuristic_is_told_each_operands_alignment_and_that_of_the_bias():
    problem = Line.parse("f16 8x8x8 a.offset=1 b.offset=8 bias=row c.offset=2").product
    assert kernel._declared_alignments(problem) == (16, 2, 256, 4)
