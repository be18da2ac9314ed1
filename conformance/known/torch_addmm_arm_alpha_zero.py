from typing import Any

from xconform.conformance.known import KnownBug, distinct, in_dtypes, shows
from xconform.conformance.known.torch_baddbmm_onednn_alpha_zero import unscaled
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG


def trigger(problem: Problem) -> bool:
    return problem.alpha == 0 and problem.beta != 1 and problem.b.strides[-2] == 1


def witness(device: Any) -> bool:
    import torch

    a = torch.ones(64, 64, device=device)
    got = distinct(torch.addmm(a, a, a.T, alpha=0, beta=2))
    return shows("the elements of 0 * A @ B + 2 * 1", got, right=[2], wrong=[1])


BUG = KnownBug(
    title="torch.addmm on Arm ignores beta when alpha is 0 and B is column-major",
    package="torch",
    backends=("cpu",),
    effect=WRONG,
    when="alpha = 0, beta other than 1, and B column-major",
    gives=unscaled,
    trigger=trigger,
    examples=in_dtypes("f32 f16 bf16", "{} 64x64x64 b=column-major bias=full alpha=0 beta=2"),
    witness=witness,
)
