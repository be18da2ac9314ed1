"""Operands of 1 and -1 whose product, at any K, is small and is found in a table.

Eight rows and eight columns are chosen, one k after another, so that their 8 x 8 running sums
stay near zero. Every row of A is one of those rows or its negative, and so is every column of B.
So no term is zero, no sum needs rounding even in bf16, and no GEMM computes the answer.
"""

from functools import cache

import numpy as np

from xconform.kernels.dtypes import Array

LONGEST = 2**17 + 2**10
KINDS = 16
_PERIOD = 4099  # a prime. Each repeat has the other sign, so that the sums come back to zero


@cache
def _walk() -> tuple[Array, Array, Array]:
    rows, columns = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (2, _PERIOD, 8))
    sums = np.zeros((_PERIOD + 1, 8, 8), np.float32)
    for k, (row, column) in enumerate(zip(rows, columns, strict=True)):
        row *= np.where(row * (sums[k] * column).sum(1) > 0, -1, 1)
        sums[k + 1] = sums[k] + row[:, None] * column
    return rows, columns, sums


@cache
def lines() -> tuple[Array, Array]:
    """The rows of A and the columns of B, each as `KINDS` by `LONGEST`."""
    rows, columns, _ = _walk()
    rows, columns = (np.resize(x, (LONGEST, 8)).T for x in (np.vstack([rows, -rows]), columns))
    return np.ascontiguousarray([*rows, *-rows]), np.ascontiguousarray([*columns, *-columns])


@cache
def sums() -> Array:
    """The product of each row with each column, at `place(k)`."""
    once = _walk()[2]
    table = np.concatenate([once[:-1], once[-1] - once[:-1]])
    return np.block([[table, -table], [-table, table]])


def place(k: int) -> int:
    return k % (2 * _PERIOD)
