"""dpnp.matmul ignores dtype= when K is 1 or the result is one element, so int8 wraps."""

import dpnp

for m, n, k in ((3, 3, 1), (1, 1, 2)):
    a, b = dpnp.full((m, k), 100, dtype="i1"), dpnp.full((k, n), 100, dtype="i1")
    got = int(dpnp.matmul(a, b, dtype="i4")[0, 0])
    assert got == 10000 * k, f"{m}x{n}x{k} gives {got}, not {10000 * k}"
