from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.kernels import DType
from xconform.kernels.operations.backward import Backward
from xconform.reports.model.effects import ANYWHERE, WRONG


def trigger(problem: Backward) -> bool:
    """Threads share one sum only if it is the only one, and is longer than torch's grain size."""
    is_shared = problem.of == "c" and problem.out.size == 1 and problem.grad.size > 2**15
    return is_shared and problem.dtype in (DType.F16, DType.BF16)


def witness(device: Any) -> bool:
    import torch

    x, weight = (torch.zeros(rows, 1, dtype=torch.bfloat16, device=device) for rows in (40000, 1))
    bias, grad = torch.zeros_like(weight[0], requires_grad=True), torch.zeros_like(x)
    grad[:257], grad[-256:] = 1, -1
    with torch.enable_grad():
        [got] = torch.autograd.grad(torch.addmm(bias, x, weight), bias, grad)
    return shows("the gradient of the bias, 257 - 256", got.item(), right=1, wrong=0)


BUG = KnownBug(
    title="torch on the CPU rounds each thread's part of a bias's gradient to f16 or bf16",
    link="https://github.com/pytorch/pytorch/pull/60387",
    package="torch",
    backends=("cpu",),
    operations=("backward",),
    effect=WRONG,
    shows=["wrong numbers", *ANYWHERE],
    when="f16 or bf16 on several threads, with a bias of one element and over 32,768 outputs",
    ordinary=True,
    trigger=trigger,
    # At these lengths the two halves of a sum of ones, once rounded, add up to a tie.
    examples=[
        "backward f16 40017x1x1 gradient=c grad.uniform=yes",
        "backward bf16 40065x1x1 gradient=c grad.uniform=yes",
    ],
    witness=witness,
)
