from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.conformance.known._executorch import exported
from xconform.kernels import DType
from xconform.reports.model.effects import IMPRECISE


def witness(device: Any) -> bool:
    import torch

    inputs = (torch.zeros(1).half(), torch.ones(1, 4096).half(), torch.ones(4096, 1).half())
    got = exported(torch.addmm, inputs, xnnpack=False)(*inputs).item()
    return shows("the sum of 4096 ones", got, right=4096, wrong=2048)


BUG = KnownBug(
    title="ExecuTorch's portable addmm keeps its running sum in f16 or bf16",
    package="executorch",
    backends=("executorch",),
    kernel=lambda kernel: kernel.name == "portable",
    effect=IMPRECISE,
    when="f16 or bf16 with a bias or C",
    ordinary=True,
    trigger=lambda problem: problem.c and problem.dtype in (DType.F16, DType.BF16),
    examples=in_dtypes("f16 bf16", "{} 4x4x4096 allocate=yes bias=row values=same-sign"),
    witness=witness,
)
