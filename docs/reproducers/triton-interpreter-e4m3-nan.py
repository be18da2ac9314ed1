"""Triton's interpreter reads an e4m3 NaN as 480."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
import triton.language as tl


@triton.jit
def widen(source, target):
    tl.store(target, tl.load(source).to(tl.float32))


out = torch.zeros(1)
widen[(1,)](torch.tensor([torch.nan]).to(torch.float8_e4m3fn), out)
assert out.isnan(), out
