"""torch's bf16 product on CPUs with AMX spreads NaN and Inf to the row above."""

import torch

a, b = torch.ones(64, 80, dtype=torch.bfloat16), torch.ones(80, 256, dtype=torch.bfloat16)
a[38, 0] = torch.nan
rows = (a @ b).isnan().any(dim=1).nonzero().flatten().tolist()
assert rows == [38], rows
