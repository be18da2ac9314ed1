"""torch.matmul of a batch and one matrix raises on an out= that is not contiguous."""

import torch

a, b = torch.ones(4, 3, 2), torch.ones(2, 5)
out = torch.zeros(4, 5, 3).mT
torch.bmm(a, b.expand(4, 2, 5), out=out)  # the same product into the same out works
torch.matmul(a, b, out=out)
