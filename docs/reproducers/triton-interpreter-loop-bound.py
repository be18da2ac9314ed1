"""Triton 3.6's interpreter cannot loop to a bound that is an argument, from NumPy 2.4 on."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
import triton.language as tl


@triton.jit
def count(out, n):
    for i in range(n):
        tl.store(out + i, 1.0)


count[(1,)](torch.zeros(4), 4)
