"""Triton's interpreter multiplies the bit patterns of bf16 operands as integers."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
import triton.language as tl


@triton.jit
def square(source, target):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
    ones = tl.load(source + tile)
    tl.store(target + tile, tl.dot(ones, ones))


out = torch.empty(16, 16)
square[(1,)](torch.ones(16, 16, dtype=torch.bfloat16), out)
assert out[0, 0] == 16, out[0, 0]
