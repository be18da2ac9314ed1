"""torch._scaled_mm on CPUs with AMX fails an internal assertion on row-wise scales."""

import torch

a = torch.ones(16, 16).to(torch.float8_e4m3fn)
torch._scaled_mm(a, a.T, torch.ones(16, 1), torch.ones(1, 16), out_dtype=torch.bfloat16)
