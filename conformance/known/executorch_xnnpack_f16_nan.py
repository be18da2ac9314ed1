from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.conformance.known._executorch import exported
from xconform.kernels import DType
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    import torch

    inputs = (torch.full((1, 1, 1), torch.nan).half(), torch.ones(1, 1, 1).half())
    got = exported(torch.bmm, inputs, xnnpack=True)(*inputs).item()
    return shows("NaN * 1", got, right=torch.nan, wrong=-torch.inf)


BUG = KnownBug(
    title="ExecuTorch's XNNPACK delegate turns NaN into -Inf in f16",
    package="executorch",
    backends=("executorch",),
    kernel=lambda kernel: kernel.name.startswith("xnnpack"),
    effect=WRONG,
    context="NaN or Inf inputs",
    when="f16",
    trigger=lambda problem: problem.dtype is DType.F16,
    examples=["f16 4x20x8 allocate=yes values=nan-and-inf"],
    witness=witness,
)
