from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.kernels.operations import BlockScaled
from xconform.reports.model.effects import WRONG


def trigger(problem: BlockScaled) -> bool:
    return "128x128 scales not in fours" in problem.calls


def witness(device: Any) -> bool:
    import torch

    a, b = (torch.ones(x, 640, device=device).to(torch.float8_e4m3fn) for x in (16, 256))
    scale_a = torch.ones(5, 16, device=device).T
    memory = torch.tensor([1.0] * 10 + [3.0] * 6, device=device)
    scale_b = memory[:10].view(2, 5).T
    out = torch._scaled_mm(a, b.T, scale_a, scale_b, out_dtype=torch.bfloat16)
    got, wrong = out[0, ::128].tolist(), [640, 128 * (1 + 1 + 3 + 3 + 3)]
    return shows("the sums of 640 ones, in each block of columns", got, [640, 640], wrong)


BUG = KnownBug(
    title="torch._scaled_mm reads 128x128 scales as if they were padded to four blocks along K",
    link="https://github.com/pytorch/ao/issues/4209",
    package="torch",
    backends=("cuda",),
    operations=("block-scaled",),
    effect=WRONG,
    context="*",
    when="128x128 blocks, with a K that 512 does not divide",
    ordinary=True,
    trigger=trigger,
    examples=["block-scaled e4m3-block 16x256x640 b=column-major"],
    witness=witness,
)
