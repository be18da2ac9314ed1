"""cuBLAS is several times slower on 16-bit rows that are not aligned to 16 bytes."""

import torch
from torch.utils.benchmark import Timer


def seconds(side):
    a = torch.randn(side, side, dtype=torch.bfloat16, device="cuda")
    return Timer("a @ a", globals={"a": a}).timeit(20).median


slowdown = seconds(4095) / seconds(4096)
assert slowdown < 1 / 0.45, f"4095^3 takes {slowdown:.1f} times as long as 4096^3"
