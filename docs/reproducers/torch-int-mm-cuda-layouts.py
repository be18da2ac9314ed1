"""torch._int_mm on CUDA raises for many sizes unless A is row-major and B column-major."""

import torch

a, b = (torch.ones(size, dtype=torch.int8, device="cuda") for size in ((24, 8), (8, 48)))
torch._int_mm(a, b.T.contiguous().T)  # works
torch._int_mm(a, b)
