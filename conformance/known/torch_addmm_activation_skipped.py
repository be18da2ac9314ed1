from dataclasses import replace
from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.kernels.operations import Fused
from xconform.reports.model.effects import ANYWHERE, WRONG


def trigger(problem: Fused) -> bool:
    return not (problem.k and problem.alpha)


def witness(device: Any) -> bool:
    import torch

    c, a = torch.full((1,), -1.0, device=device), torch.ones(1, 0, device=device)
    return shows("relu(-1)", torch._addmm_activation(c, a, a.T).item(), right=0, wrong=-1)


BUG = KnownBug(
    title="torch._addmm_activation on CUDA skips the activation if there is no product to add",
    package="torch",
    backends=("cuda",),
    operations=("fused",),
    effect=WRONG,
    context="*",
    when="K = 0, or alpha = 0",
    shows=["wrong numbers", *ANYWHERE],
    gives=lambda problem, values: replace(problem, activation="").reference(values),
    trigger=trigger,
    examples=in_dtypes("f32 f16 bf16", "fused {} 16x16x0 bias=row"),
    witness=witness,
)
