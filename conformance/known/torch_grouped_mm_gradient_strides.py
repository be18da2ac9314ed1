from typing import Any

from xconform.conformance.known import EVERY_BACKEND, Errors, KnownBug, in_dtypes, raised
from xconform.reports.model.effects import ERROR


def trigger(problem: Any) -> bool:
    grad = problem.grad
    *steps, unit = sorted(grad.strides, reverse=True)
    unaligned = any(x * problem.dtype.itemsize % 16 for x in (*steps, grad.offset))
    return bool(unaligned or unit != 1 or 1 not in grad.strides[-2:] or grad.overlaps)


def witness(device: Any) -> Errors:
    import torch

    options: dict[str, Any] = {"dtype": torch.bfloat16, "device": device, "requires_grad": True}
    a, b = torch.ones(32, 16, **options), torch.ones(2, 16, 16, **options)
    offsets = torch.tensor([16, 32], dtype=torch.int32, device=device)
    result = torch._grouped_mm(a, b, offsets)
    result.backward(torch.ones_like(result), retain_graph=True)
    return raised(lambda: result.sum().backward())


BUG = KnownBug(
    title="The gradient of torch._grouped_mm raises on what autograd hands it, as after sum()",
    package="torch",
    backends=EVERY_BACKEND,
    operations=("backward.grouped",),
    effect=ERROR,
    context="*",
    when="an incoming gradient that is expanded, stepped or not aligned to 16 bytes",
    trigger=trigger,
    ordinary=True,
    examples=in_dtypes("f32 f16 bf16", "backward.grouped {} 32x16x16 grad.uniform=yes"),
    witness=witness,
)
