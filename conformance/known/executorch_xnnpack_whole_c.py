from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.conformance.known._executorch import as_linear, exported
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    import torch

    a, b, c = torch.ones(2, 3), torch.ones(3, 2), torch.tensor([[10.0, 20], [30, 40]])
    addmm = exported(lambda a: torch.addmm(c, a, b), (a,), xnnpack=True)
    return shows("A @ B + C", addmm(a).tolist(), [[13, 23], [33, 43]], wrong=[[13, 23], [13, 23]])


BUG = KnownBug(
    title="ExecuTorch's XNNPACK delegate adds the first N elements of C to every row",
    package="executorch",
    backends=("executorch",),
    kernel=lambda kernel: kernel.name == "xnnpack-constant",
    effect=WRONG,
    gives=as_linear,
    when="a C that is not one row",
    trigger=lambda problem: (
        problem.c and problem.beta and problem.c.shape not in ((problem.n,), (1, problem.n))
    ),
    examples=in_dtypes("f32 f16", "{} 2x2x3 allocate=yes bias=full"),
    witness=witness,
)
