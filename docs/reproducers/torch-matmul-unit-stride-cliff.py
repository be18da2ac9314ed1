"""torch.matmul runs one product as a batch when a dimension of size 1 has an odd stride."""

import timeit

import torch

torch.set_num_threads(1)
weights, tokens = torch.randn(1024, 1024), torch.randn(256, 1, 1024)
same = tokens.as_strided((256, 1, 1024), (1024, 262144, 1))
usual, odd = (min(timeit.repeat(lambda x=x: x @ weights, number=1)) for x in (tokens, same))
assert odd < usual / 0.6, f"the same elements take {odd / usual:.1f} times as long"
