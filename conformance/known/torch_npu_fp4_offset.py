from typing import Any

from xconform.conformance.known import KnownBug, shows
from xconform.kernels import DType
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    """torch-npu hands CANN the offset in bytes, and CANN counts it in elements of 4 bits."""
    import torch

    def filled(byte: int, *shape: int) -> Any:
        return torch.full(shape, byte, dtype=torch.uint8)

    halves, ones, twos = (filled(byte, 1, 32) for byte in (0x11, 0x22, 0x44))
    rows = torch.cat([ones, halves, twos]).to(device).view(torch.float4_e2m1fn_x2)
    one = filled(127, 1, 1, 2).to(device).view(torch.float8_e8m0fnu)
    options = {"pertoken_scale": one, "output_dtype": torch.float32, "group_sizes": [1, 1, 32]}
    found = torch.ops.npu.npu_quant_matmul(rows[2:], rows[:1].T, one, **options)
    # 32 is the sum of the halves.
    return shows("the sum of 64 twos", found.cpu().item(), right=128, wrong=32)


BUG = KnownBug(
    title="torch-npu reads an fp4 view from half of its storage offset",
    package="torch-npu",
    backends=("npu",),
    operations=("block-scaled",),
    effect=WRONG,
    context="*",
    when="mxfp4 that does not start its storage, as no operand inside guard bands does",
    trigger=lambda problem: problem.dtype is DType.MXFP4,
    examples=["block-scaled mxfp4 16x16x64 b=column-major"],
    witness=witness,
)
