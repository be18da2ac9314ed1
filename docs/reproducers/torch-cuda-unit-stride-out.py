"""torch on CUDA passes the stride of a size-1 dimension of the output to cuBLAS as ldc."""

import torch

a, b, c = (torch.ones(size, device="cuda").half() for size in ((1, 3), (3, 13), (1, 13)))
c.addmm_(a, b)  # works
c.as_strided((1, 13), (7, 1)).addmm_(a, b)
