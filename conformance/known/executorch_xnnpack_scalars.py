from typing import Any

from xconform.conformance.known import KnownBug, distinct, in_dtypes, shows
from xconform.conformance.known._executorch import as_linear, exported
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    import torch

    a, b, bias = torch.ones(2, 3), torch.ones(3, 2), torch.full((2,), 10.0)
    addmm = exported(lambda a: torch.addmm(bias, a, b, alpha=2, beta=3), (a,), xnnpack=True)
    return shows("the elements of 2 * 3 + 3 * 10", distinct(addmm(a)), right=[36], wrong=[13])


BUG = KnownBug(
    title="ExecuTorch's XNNPACK delegate takes addmm and ignores its alpha and beta",
    package="executorch",
    backends=("executorch",),
    kernel=lambda kernel: kernel.name == "xnnpack-constant",
    effect=WRONG,
    gives=as_linear,
    when="a C that is read, and an alpha or beta other than 1",
    trigger=lambda problem: problem.c and problem.beta and (problem.alpha, problem.beta) != (1, 1),
    examples=in_dtypes("f32 f16", "{} 2x2x3 allocate=yes bias=row alpha=2"),
    witness=witness,
)
