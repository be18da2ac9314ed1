from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    if problem.dtype is not DType.W8A16 or problem.out_dtype is not DType.BF16:
        return False
    return problem.k % 16 > 0


def witness(device: Any) -> bool:
    import torch

    x = torch.ones(64, dtype=torch.bfloat16, device=device)
    q = torch.ones(64, dtype=torch.int8, device=device)
    got = torch._weight_int8pack_mm(x[None, :4], q[None, :4], x[:1]).item()
    return shows("the sum of 4 ones", got, right=4) and got in (8, 16)


BUG = KnownBug(
    title="torch._weight_int8pack_mm on the CPU reads past the end of a bf16 row",
    link="https://github.com/pytorch/pytorch/issues/136709",
    package="torch",
    backends=("cpu",),
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="w8a16 with bf16 activations, and a K that is no multiple of 16",
    ordinary=True,
    trigger=trigger,
    examples=["quantized w8a16 1x1x4 activations=bf16 group=0"],
    witness=witness,
)
