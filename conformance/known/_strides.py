"""What several triggers ask of an operand."""

from xconform.kernels import Layout, Problem


def has_short_unit_stride(layout: Layout) -> bool:
    """A dimension of size 1 has a stride that would be too short for a leading dimension."""
    (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
    short = (rows == 1 and down < max(columns, 1)) or (columns == 1 and across < max(rows, 1))
    return short and not layout.is_dense


def is_bmm_of_one_row(problem: Problem) -> bool:
    return bool(problem.batch) and problem.batches == problem.m == 1
