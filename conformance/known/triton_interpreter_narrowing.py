from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, is_interpreted, shows
from xconform.kernels import DType, Problem
from xconform.reports.model.effects import IMPRECISE


def trigger(problem: Problem) -> bool:
    return problem.out_dtype in (DType.BF16, DType.E4M3)


def witness(device: Any) -> bool:
    import torch

    from xconform.conformance.known._interpreted import converted

    return shows("519 in bf16", converted(519, torch.float32, torch.bfloat16), right=520, wrong=516)


BUG = KnownBug(
    title="Triton's interpreter does not round to nearest even from f32 to bf16 or fp8",
    package="triton",
    backends=EVERY_BACKEND,
    effect=IMPRECISE,
    when="a bf16 or e4m3 output",
    kernel=is_interpreted,
    ordinary=True,
    shows=["tolerance.probe.rounding"],
    trigger=trigger,
    examples=["bf16 16x16x16 values=rounding"],
    witness=witness,
)
