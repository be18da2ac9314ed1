"""torch.bmm through oneDNN (a CPU with bf16 instructions) dies of SIGFPE when a size-1 dimension
of out has stride 0."""

import torch

a, b = torch.ones(3, 1, 1024, dtype=torch.bfloat16), torch.ones(3, 1024, 2, dtype=torch.bfloat16)
torch.bmm(a, b, out=torch.empty_strided((3, 1, 2), (2, 0, 1), dtype=torch.bfloat16))
