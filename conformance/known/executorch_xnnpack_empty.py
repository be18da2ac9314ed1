from typing import Any

from xconform.conformance.known import Errors, KnownBug, in_dtypes, raised
from xconform.conformance.known._executorch import exported
from xconform.reports.model.effects import ERROR


def witness(device: Any) -> Errors:
    import torch

    m, b = torch.export.Dim("m", min=0, max=8), torch.ones(1, 3, 2)
    bmm = exported(torch.bmm, (torch.ones(1, 2, 3), b), xnnpack=True, dynamic=({1: m}, None))
    errors = raised(lambda: bmm(torch.ones(1, 0, 3), b))
    bmm(torch.ones(1, 1, 3), b)  # or XNNPACK's other programs in this process would fail too
    return errors


BUG = KnownBug(
    title="ExecuTorch's XNNPACK delegate rejects an empty bmm that its program was exported for",
    package="executorch",
    backends=("executorch",),
    kernel=lambda kernel: kernel.name == "xnnpack",
    effect=ERROR,
    when="M, N or K is 0, or the batch is empty",
    trigger=lambda problem: not problem.flops,
    examples=in_dtypes("f32 f16", "{} 1x2x0 allocate=yes"),
    witness=witness,
)
