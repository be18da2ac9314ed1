from typing import Any

from xconform.conformance.known import EVERY_BACKEND, Errors, KnownBug, in_dtypes, raised
from xconform.reports.model.effects import ERROR


def trigger(problem: Any) -> bool:
    return 0 in problem.size


def witness(device: Any) -> Errors:
    import torch

    a, b = (torch.ones(x, dtype=torch.bfloat16, device=device) for x in ((16, 0), (2, 0, 8)))
    offsets = torch.tensor([8, 16], dtype=torch.int32, device=device)
    return raised(lambda: torch._grouped_mm(a, b, offsets))


BUG = KnownBug(
    title="torch._grouped_mm raises about strides when an operand is empty",
    link="https://github.com/pytorch/pytorch/issues/192497",
    package="torch",
    backends=EVERY_BACKEND,
    operations=("grouped", "backward.grouped"),
    effect=ERROR,
    context="*",
    when="a grouped product in which M, N or K is 0",
    trigger=trigger,
    examples=[
        *in_dtypes("f32 f16 bf16", "grouped {} 16x16x0"),
        "grouped e4m3 16x16x0 b=column-major",
    ],
    witness=witness,
)
