from typing import Any

from xconform.conformance.known import KnownBug
from xconform.conformance.known._executorch import exported
from xconform.conformance.known._timing import is_slower
from xconform.reports.model.effects import SLOW


def witness(device: Any) -> bool:
    import torch

    inputs = torch.ones(256, 256), torch.ones(256, 256)
    linear, mm = (exported(x, inputs, False) for x in (torch.nn.functional.linear, torch.mm))
    return is_slower("linear, against mm", lambda: linear(*inputs), lambda: mm(*inputs), 1.5)


BUG = KnownBug(
    title="ExecuTorch's linear without a delegate takes longer to transpose than to multiply",
    package="executorch",
    backends=("executorch",),
    kernel=lambda kernel: kernel.name == "portable",
    effect=SLOW,
    context="*",
    when="a weight of shape (N, K)",
    ordinary=True,
    trigger=lambda problem: not problem.b.is_dense,
    examples=["f32 256x256x256 allocate=yes b=column-major"],
    witness=witness,
)
