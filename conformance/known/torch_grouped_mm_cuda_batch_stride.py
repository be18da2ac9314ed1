from typing import Any

from xconform.conformance.known import KnownBug, crashes, in_dtypes
from xconform.reports.model.effects import CRASH


def trigger(problem: Any) -> bool:
    stacks = (x for x in problem.operands.values() if len(x.layout.shape) == 3)
    return any(
        x.layout.shape[0] > 1 and x.layout.strides[0] * x.dtype.itemsize % 16 for x in stacks
    )


def witness(device: Any) -> bool:
    import torch

    memory = torch.ones(1024, device=device).to(torch.float8_e4m3fn)
    a, b = memory[:512].view(32, 16), memory.as_strided((2, 16, 16), (259, 1, 16))
    scales = torch.ones(32, device=device)
    offsets = torch.tensor([16, 32], dtype=torch.int32, device=device)
    options: dict[str, Any] = {"offs": offsets, "out_dtype": torch.bfloat16}
    return crashes(
        lambda: torch._scaled_grouped_mm(a, b, scales, scales.view(2, 16), **options).cpu()
    )


BUG = KnownBug(
    title="torch._grouped_mm on CUDA loses the device to a misaligned stride between experts",
    package="torch",
    backends=("cuda",),
    operations=("grouped", "backward.grouped"),
    effect=CRASH,
    context="*",
    when="matrices of a stack that lie apart by no multiple of 16 bytes",
    trigger=trigger,
    examples=in_dtypes("bf16 e4m3", "grouped {} 32x16x16 b=column-major b.stack=gapped"),
    witness=witness,
)
