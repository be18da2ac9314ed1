"""The right answer: NumPy in float64 on the host, never torch, which is under test."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from xconform.kernels.dtypes import Array
from xconform.kernels.problem import Problem


def terms(problem: Problem, values: Mapping[str, Array]) -> tuple[Array, Array]:
    """The scaled product and the scaled C, from float64 operands by name.

    float64 is exact for int8 too: its sums stay far below 2**53.
    """
    scale_out = values.get("scale_out", 1.0)
    with np.errstate(all="ignore"):
        product = values["a"] @ values["b"]
        product *= problem.alpha * values.get("scale_a", 1.0) * scale_out
        if "scale_b" in values:
            product *= values["scale_b"]
        addend = problem.beta * scale_out * values["c"] if problem.beta else np.zeros(())
    return product, addend


def reference(problem: Problem, values: Mapping[str, Array]) -> Array:
    """The result of `problem`, not yet rounded to its output type."""
    product, addend = terms(problem, values)
    if problem.beta:
        with np.errstate(all="ignore"):
            product += addend
    return product
