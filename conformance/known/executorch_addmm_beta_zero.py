from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.conformance.known._executorch import exported
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    import torch

    inputs = (torch.full((2, 2), torch.nan), torch.ones(2, 3), torch.ones(3, 2))
    addmm = exported(lambda *given: torch.addmm(*given, beta=0), inputs, xnnpack=False)
    return shows("NaNs in the result", int(addmm(*inputs).isnan().sum()), right=0, wrong=4)


BUG = KnownBug(
    title="ExecuTorch's portable addmm lets a NaN in C through when beta = 0",
    package="executorch",
    backends=("executorch",),
    kernel=lambda kernel: kernel.name == "portable",
    effect=WRONG,
    when="beta = 0",
    trigger=lambda problem: problem.c and not problem.beta,
    examples=in_dtypes("f32 f16 bf16", "{} 2x2x3 allocate=yes bias=full beta=0"),
    witness=witness,
)
