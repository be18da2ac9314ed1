"""torch._scaled_mm on CPUs with AMX leaves the output unwritten when K is 0."""

import torch

a, one, out = torch.ones(2, 0).to(torch.float8_e4m3fn), torch.ones(()), torch.full((2, 2), 7.0)
torch._scaled_mm(a, a.T, one, one, out_dtype=torch.float32, out=out)
assert not out.any(), out
