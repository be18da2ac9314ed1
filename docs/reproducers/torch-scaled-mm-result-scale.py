"""torch._scaled_mm ignores scale_result on CUDA."""

import torch

e4m3 = torch.float8_e4m3fn
a, one = torch.ones(16, 16, device="cuda").to(e4m3), torch.ones((), device="cuda")
results = [
    torch._scaled_mm(a, a.T, one, one, scale_result=one * scale, out_dtype=e4m3)[0, 0].item()
    for scale in (1, 2, 0.5)
]
assert len(set(results)) == 3, results
