from typing import Any

from xconform.conformance.known import KnownBug
from xconform.kernels import DType
from xconform.kernels.operations import Quantized
from xconform.reports.model.effects import WRONG


def trigger(problem: Quantized) -> bool:
    by_column = problem.scales.strides[0] < problem.scales.strides[1]
    return problem.dtype is DType.W4A16 and by_column and problem.scales.shape[0] > 1


def witness(device: Any) -> bool:
    import torch

    q = torch.full((16, 64), 9, dtype=torch.int32, device=device)
    packed, x = torch._convert_weight_to_int4pack_for_cpu(q, 2), torch.ones(1, 64, device=device)
    table = torch.arange(64.0, device=device).view(16, 2, 2).transpose(0, 1)
    given, misread = (
        torch._weight_int4pack_mm_for_cpu(x, packed, 32, one)
        for one in (table, table.transpose(0, 1).view(2, 16, 2))
    )
    return given.equal(misread)


BUG = KnownBug(
    title="torch's int4 product on the CPU takes a strided table of scales for a contiguous one",
    package="torch",
    operations=("quantized",),
    effect=WRONG,
    context="*",
    when="w4a16 with several groups, and scales that are not row-major",
    trigger=trigger,
    witness=witness,
)
