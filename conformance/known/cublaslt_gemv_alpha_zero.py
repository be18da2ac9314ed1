from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.conformance.known._cublaslt import by_each_algorithm
from xconform.kernels import Problem
from xconform.reports.model.effects import ANYWHERE, WRONG


def trigger(problem: Problem) -> bool:
    is_apart = problem.c is not None and problem.output != "inplace"
    return is_apart and (problem.alpha, problem.beta) == (0, 1) and 1 in (problem.m, problem.n)


def witness(device: Any) -> bool:
    """D = 0 * AB + C in f16, with each algorithm that the heuristic offers for one row."""
    import torch

    sides = ((5, 1), (128, 5), (128, 1), (128, 1))
    matrices = [torch.full(x, 7, dtype=torch.half, device=device).T for x in sides]
    got = [d.min().item() for d in by_each_algorithm(0, matrices)]
    return shows("the least of D, which held 0, by any algorithm", min(got), right=7, wrong=0)


BUG = KnownBug(
    title="cuBLASLt's kernels for a vector leave D unwritten when alpha is 0 and beta is 1",
    package="cuda",
    backends=("cuda",),
    kernel=lambda kernel: kernel.name == "cublaslt",
    effect=WRONG,
    context="*",
    when="one row or column, alpha = 0, beta = 1, and a C that is not the output",
    shows=["unwritten", *ANYWHERE],
    trigger=trigger,
    examples=in_dtypes("f32 f16 bf16", "{} 128x1x5 bias=full alpha=0"),
    witness=witness,
)
