"""A Triton kernel as its author would write it.

xconform run --device=cuda --kernel=examples/triton_gemm.py:matmul
TRITON_INTERPRET=1 xconform run --kernel=examples/triton_gemm.py:matmul
"""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"TILE": 64}), triton.Config({"TILE": 128})], key=["m", "n", "k"])
@triton.jit
def tiles(a, b, c, m, n, k, TILE: tl.constexpr):
    across = tl.cdiv(n, TILE)
    rows = (tl.program_id(0) // across * TILE + tl.arange(0, TILE)).to(tl.int64)[:, None]
    columns = (tl.program_id(0) % across * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, 32):
        steps = (start + tl.arange(0, 32)).to(tl.int64)
        left = tl.load(a + rows * k + steps[None, :], (rows < m) & (steps[None, :] < k), 0.0)
        right = tl.load(b + steps[:, None] * n + columns, (steps[:, None] < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), (rows < m) & (columns < n))


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, dtype=a.dtype, device=a.device)

    def grid(config):
        return (triton.cdiv(m, config["TILE"]) * triton.cdiv(n, config["TILE"]),)

    tiles[grid](a, b, c, m, n, k)
    return c
