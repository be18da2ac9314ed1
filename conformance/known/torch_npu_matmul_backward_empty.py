from typing import Any

from xconform.conformance.known import Errors, KnownBug, in_dtypes, raised
from xconform.kernels.operations import Backward
from xconform.reports.model.effects import ERROR


def trigger(problem: Backward) -> bool:
    return (
        bool(problem.batch) and 0 in problem.size and problem.forward.form not in ("bmm", "baddbmm")
    )


def witness(device: Any) -> Errors:
    import torch

    a, b = torch.ones(2, 3, 0, device=device), torch.ones(0, 4, device=device, requires_grad=True)
    product = torch.matmul(a, b)
    return raised(lambda: torch.autograd.grad(product, b, torch.ones_like(product)))


BUG = KnownBug(
    title="torch-npu's gradient of matmul raises when it folds a batch of empty matrices",
    package="torch-npu",
    backends=("npu",),
    operations=("backward",),
    effect=ERROR,
    context="*",
    when="a gradient of matmul or linear, with a batch, in which M, N or K is 0",
    trigger=trigger,
    examples=in_dtypes("f32 f16 bf16", "backward {} 3x4x0 gradient=b batch=2/none call=matmul"),
    witness=witness,
)
