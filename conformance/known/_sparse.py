"""For the bugs of torch's 2:4 sparse product."""

from typing import Any

from xconform.kernels import DType
from xconform.kernels.operations import Quantized


def reads_a_in_place(problem: Quantized) -> bool:
    """For any other number of rows, torch makes a padded copy."""
    return problem.dtype is DType.SPARSE24 and problem.m % 8 == 0


def first_of_four(n: int, k: int, device: Any) -> Any:
    """A weight that sums the first of each four inputs."""
    import torch

    dense = torch.tensor([1, 0, 0, 0], dtype=torch.half, device=device).repeat(n, k // 4)
    return torch.sparse.to_sparse_semi_structured(dense)
