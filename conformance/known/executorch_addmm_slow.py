from typing import Any

from xconform.conformance.known import KnownBug
from xconform.conformance.known._executorch import exported
from xconform.conformance.known._timing import is_slower
from xconform.reports.model.effects import SLOW


def witness(device: Any) -> bool:
    import torch

    bias, a = torch.ones(256), torch.ones(256, 256)
    addmm = exported(torch.addmm, (bias, a, a.clone()), xnnpack=False)
    mm = exported(torch.mm, (a, a.clone()), xnnpack=False)
    return is_slower("addmm, against mm", lambda: addmm(bias, a, a), lambda: mm(a, a), 2)


BUG = KnownBug(
    title="ExecuTorch's wheel has no optimized addmm, so a bias makes a product many times slower",
    package="executorch",
    backends=("executorch",),
    kernel=lambda kernel: kernel.name == "portable",
    effect=SLOW,
    context="*",
    when="a bias or C",
    ordinary=True,
    trigger=lambda problem: problem.c,
    examples=["f32 256x256x256 allocate=yes bias=row"],
    witness=witness,
)
