from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, distinct, shows
from xconform.kernels import DType
from xconform.kernels.operations import Backward
from xconform.reports.model.effects import ANYWHERE, WRONG


def trigger(problem: Backward) -> bool:
    return problem.dtype is DType.F32 and problem.autocast


def witness(device: Any) -> bool:
    import torch

    @torch.compile
    def product(a: Any, b: Any) -> Any:
        with torch.autocast(a.device.type, enabled=False):
            return a @ b

    a, b = torch.ones(8, 8, device=device, requires_grad=True), torch.eye(8, device=device) * 257
    with torch.autocast(a.device.type, torch.bfloat16):
        result = product(a, b)
    got = distinct(torch.autograd.grad(result.sum(), a)[0])
    return shows("the elements of the gradient", got, right=[257], wrong=[256])


BUG = KnownBug(
    title="torch.compile runs a backward product under an autocast that the forward one turned off",
    link="https://github.com/pytorch/pytorch/issues/179804",
    package="torch",
    backends=EVERY_BACKEND,
    operations=("backward",),
    effect=WRONG,
    context="*",
    when="compiled f32, with autocast off inside and on around it",
    shows=["wrong numbers", *ANYWHERE],
    kernel=lambda kernel: kernel.name == "inductor",
    ordinary=True,
    trigger=trigger,
    examples=["backward f32 32x32x32 autocast=yes"],
    witness=witness,
)
