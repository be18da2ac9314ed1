from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.kernels.operations import Complex
from xconform.reports.model.effects import ANYWHERE, WRONG


def trigger(problem: Complex) -> bool:
    return bool(problem.batch) and "out" in problem.conjugated


def witness(device: Any) -> bool:
    import torch

    a = torch.full((1, 16, 16), 1 + 1j, device=device)
    out = torch.zeros_like(a).mT.conj()
    got = set(torch.bmm(a, a, out=out).resolve_conj().flatten().tolist())
    return shows("the elements of the product", got, right={32j}, wrong={-32j})


BUG = KnownBug(
    title="torch's batched complex product on the CPU ignores that its output is a conjugate view",
    package="torch",
    backends=("cpu",),
    operations=("complex",),
    effect=WRONG,
    context="*",
    when="a batch, with a conjugate view as the output",
    shows=["wrong numbers", *ANYWHERE],
    trigger=trigger,
    examples=in_dtypes(
        "c64 c128", "complex {} 16x16x16 conjugate-out=yes batch=1 out=column-major"
    ),
    witness=witness,
)
