"""torch.baddbmm through oneDNN (a CPU with bf16 instructions) ignores beta when alpha is 0."""

import torch

a = torch.ones(2, 64, 64, dtype=torch.bfloat16)
out = torch.baddbmm(a, a, a, alpha=0, beta=2)
assert out.eq(2).all(), out[0, 0, 0]
