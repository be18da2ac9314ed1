"""Triton's interpreter does not round to nearest even from f32 to bf16 or fp8."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
import triton.language as tl


@triton.jit
def narrow(source, target):
    lanes = tl.arange(0, 2)
    tl.store(target + lanes, tl.load(source + lanes).to(target.dtype.element_ty))


got, right = [], []
for dtype, values in ((torch.bfloat16, [515.0, 519.0]), (torch.float8_e4m3fn, [17.0, 31.5])):
    out = torch.empty(2, dtype=dtype)
    narrow[(1,)](torch.tensor(values), out)
    got += out.tolist()
    right += torch.tensor(values).to(dtype).tolist()
assert got == right, f"{got}, expected {right}"
