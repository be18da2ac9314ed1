from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, is_interpreted, shows
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import IMPRECISE


def trigger(problem: Problem) -> bool:
    return problem.dtype is DType.E5M2


def witness(device: Any) -> bool:
    import torch

    from xconform.conformance.known._interpreted import dot

    e5m2 = torch.float8_e5m2
    got = dot(torch.full((32, 32), 2.0**-16).to(e5m2), torch.eye(32).to(e5m2))
    return shows("2^-16 * 1", got, right=2.0**-16, wrong=0)


BUG = KnownBug(
    title="Triton's interpreter misreads subnormal e5m2 operands",
    package="triton",
    backends=EVERY_BACKEND,
    effect=IMPRECISE,
    when="e5m2",
    kernel=is_interpreted,
    shows=["tolerance.range.subnormals"],
    trigger=trigger,
    examples=["e5m2 16x16x16 b=column-major values=subnormals"],
    witness=witness,
)
