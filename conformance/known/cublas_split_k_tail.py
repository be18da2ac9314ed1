from typing import Any

from xconform.conformance.known import KnownBug
from xconform.kernels import Problem
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Values
from xconform.reports.model.effects import ANYWHERE, WRONG

_TILE_BYTES = 128


def _tail(problem: Problem) -> int:
    return problem.k % (_TILE_BYTES // problem.dtype.itemsize)


def trigger(problem: Problem) -> bool:
    narrow = problem.dtype.itemsize <= 2 and not problem.dtype.is_integer
    return narrow and 0 < 512 * _tail(problem) <= problem.k


def gives(problem: Problem, values: Values) -> Array:
    kept = problem.k - _tail(problem)
    shorter = {"a": values["a"][..., :kept], "b": values["b"][..., :kept, :]}
    return problem.reference({**values, **shorter})


def witness(device: Any) -> bool:
    """Which K it spoils depends on how many ways the GPU splits it, so many are tried."""
    import torch

    a, b = (torch.ones(size, dtype=torch.half, device=device) for size in ((8, 2**16), (2**16, 8)))
    sums = []
    for k in range(4096 + 8, 2**16, 64):
        ends = torch.zeros_like(b[:k])
        ends[0], ends[-1] = 2, 1
        sums.append(a[:, :k].contiguous() @ ends)
    return bool(torch.stack(sums).unique().tolist() == [2, 3])


BUG = KnownBug(
    title="cuBLAS's split-K kernels for Hopper drop the end of K, at some sizes with a long K",
    package="cuda",
    effect=WRONG,
    context="*",
    shows=["wrong numbers", *ANYWHERE],
    when="f16, bf16 or fp8, with a K in the thousands that is just past a multiple of 128 bytes",
    ordinary=True,
    trigger=trigger,
    gives=gives,
    witness=witness,
)
