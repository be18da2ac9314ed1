"""Speed cliffs of torch and the libraries behind it."""

from xconform.conformance.known import KnownBug
from xconform.kernels import Problem

_SLOWER = r"times the speed of"


def _is_unfolded(problem: Problem) -> bool:
    """A batch of single rows that is one matrix but for the stride of its dimension of size 1."""
    a = problem.a
    rows_of_one_matrix = len(a.shape) == 3 and problem.m == 1 and len(problem.b.shape) == 2
    return problem.form == "matmul" and rows_of_one_matrix and a.strides[1] != a.strides[0]


def _is_unaligned(problem: Problem) -> bool:
    """An operand starts, or has rows or columns that start, off a multiple of 16 bytes."""
    return 1 not in (problem.m, problem.n, problem.k) and any(
        (layout.offset * 2) % 16 or (max(layout.strides[-2:]) * 2) % 16
        for layout in (problem.a, problem.b, problem.out)
    )


BUGS = [
    KnownBug(
        id="torch-matmul-unit-stride-cliff",
        reason="torch.matmul runs one product as a batch when a size-1 dimension has an odd stride",
        link="https://github.com/pytorch/pytorch/issues/186148",
        cases="performance.cliff.unit-dimension/*/native/*",
        package="torch",
        versions=">=2.11,<2.15",
        when=_is_unfolded,
        symptom=_SLOWER,
    ),
    KnownBug(
        id="cublas-unaligned-cliff",
        reason="cuBLAS is several times slower on 16-bit rows that are not aligned to 16 bytes",
        cases="performance.cliff.*/cuda*/native/*f16",
        package="cuda",
        versions=">=12,<14",
        when=_is_unaligned,
        symptom=_SLOWER,
    ),
]
