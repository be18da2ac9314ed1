"""On a CPU, dpnp.matmul cuts f16 results off instead of rounding them, and garbles tiny ones."""

import dpnp


def product(row, column):
    a, b = dpnp.array([row, row], dtype="f2"), dpnp.array([[x, x] for x in column], dtype="f2")
    return float(dpnp.matmul(a, b)[0, 0])


got = product([4096, 3], [1, 1]), product([2**-8, 0], [2**-8, 0])
assert got == (4100, 2**-16), f"4099 and 2^-16 become {got}, not {(4100, 2**-16)}"
