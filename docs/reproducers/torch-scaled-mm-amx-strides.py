"""torch._scaled_mm on CPUs with AMX ignores the strides of out= and of the bias."""

import torch

a, one, memory = torch.ones(2, 2).to(torch.float8_e4m3fn), torch.ones(()), torch.zeros(2, 4)
torch._scaled_mm(a, a.T, one, one, out_dtype=torch.float32, out=memory[:, :2])
biased = torch._scaled_mm(a, a.T, one, one, torch.arange(4.0)[::2], out_dtype=torch.float32)
got = (memory[0].tolist(), biased[0].tolist())
assert got == ([2, 2, 0, 0], [2, 4]), got
