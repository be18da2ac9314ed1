"""Triton's interpreter misreads subnormal e5m2 operands."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
import triton.language as tl


@triton.jit
def product(a, b, c):
    square = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    tl.store(c + square, tl.dot(tl.load(a + square), tl.load(b + square)))


tiny, identity = torch.full((32, 32), 2.0**-16), torch.eye(32)
result = torch.empty(32, 32)
product[(1,)](tiny.to(torch.float8_e5m2), identity.to(torch.float8_e5m2), result)
assert result.equal(tiny), f"{result[0, 0]}, expected {tiny[0, 0]}"
