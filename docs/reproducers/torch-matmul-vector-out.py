"""torch.matmul of a vector and a matrix ignores the stride of out=, and overwrites its gaps."""

import torch

memory = torch.zeros(6)
torch.matmul(torch.ones(2), torch.ones(2, 3), out=memory[::2])
assert memory.tolist() == [2, 0, 2, 0, 2, 0], memory
