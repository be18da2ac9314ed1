"""The f16 and bf16 matrix units of AMD's RDNA3, after the model in ROCm/rocm-systems issue 12056.

They add two products at a time to an f32 sum. The three are cut to one grid, and each term whose
sign is not the sum's is negated by flipping its bits, which leaves it one step too far from zero.
"""

import numpy as np

_STEPS = 96  # the terms before these are summed exactly, which keeps a long K quick


def wmma(a, b):
    """a @ b, for f32 arrays of numbers that have 16 bits."""
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return a @ b
    a, b, k = a.astype(np.float64), b.astype(np.float64), a.shape[-1]
    outputs = max(a[..., :1].size * b.shape[-1], 1)
    start = max(k - 2 * min(_STEPS, 1 + 2**16 // outputs), 0)
    total = (a[..., :start] @ b[..., :start, :] + 0.0).astype(np.float32)
    for first in range(start, k, 2):
        pair = range(first, min(first + 2, k))
        total = dot2(total, *(a[..., i : i + 1] * b[..., i : i + 1, :] for i in pair))
    return total


def dot2(total, *products):
    largest = np.maximum(np.abs(products[0]), np.abs(products[-1]))
    lead = np.maximum(largest, np.abs(total) / 4)
    grid = np.ldexp(1.0, np.frexp(lead)[1] - 25)
    frame = np.where(np.signbit(total), -1.0, 1.0)
    steps = np.floor(np.abs(total) / grid)
    for term in products:
        size = np.floor(np.abs(term) / grid)
        steps = steps + np.where(np.signbit(term) == np.signbit(total), size, -size - 1)
    return np.where(lead > 0, frame * steps * grid + 0.0, 0.0).astype(np.float32)
