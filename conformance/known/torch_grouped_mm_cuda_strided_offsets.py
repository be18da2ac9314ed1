from typing import Any

from xconform.conformance.known import KnownBug, crashes, in_dtypes
from xconform.reports.model.effects import CRASH


def trigger(problem: Any) -> bool:
    offsets = problem.layouts.get("offsets")
    return bool(offsets and offsets.size > 1 and offsets.strides[0] > 1)


def witness(device: Any) -> bool:
    import torch

    a, b = (torch.ones(x, dtype=torch.bfloat16, device=device) for x in ((32, 16), (2, 16, 16)))
    offsets = torch.tensor([16, -1, 32], dtype=torch.int32, device=device)[::2]
    return crashes(lambda: torch._grouped_mm(a, b, offsets).cpu())


BUG = KnownBug(
    title="torch._grouped_mm on CUDA misreads strided offsets, and loses the device",
    package="torch",
    backends=("cuda",),
    operations=("grouped", "backward.grouped"),
    effect=CRASH,
    context="*",
    when="a grouped product whose offsets have a stride",
    trigger=trigger,
    examples=in_dtypes("bf16 e4m3", "grouped {} 32x16x16 b=column-major offsets=step2"),
    witness=witness,
)
