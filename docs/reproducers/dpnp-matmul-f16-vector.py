"""dpnp.matmul multiplies f16 matrices, but raises if one of them is a single row or column."""

import dpnp

matrix = dpnp.ones((3, 2), dtype="f2")
dpnp.matmul(dpnp.ones((2, 3), dtype="f2"), matrix)
try:
    dpnp.matmul(dpnp.ones((1, 3), dtype="f2"), matrix)
except ValueError as error:
    raise AssertionError(f"one row is refused: {error}") from error
