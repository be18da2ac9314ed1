"""dpnp.matmul takes a broadcast operand for contiguous: a batch is wrong, and a matrix raises."""

import dpnp

a = dpnp.ones((4, 3, 2), dtype="f4")
b = dpnp.broadcast_to(dpnp.arange(12, dtype="f4").reshape(4, 1, 3), (4, 2, 3))
assert (dpnp.matmul(a, b) == dpnp.matmul(a, b.copy())).all(), "the batched product is wrong"
dpnp.matmul(a[0], b[0])
