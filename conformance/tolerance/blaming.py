"""The likely cause of a product that is off, from a sample of its worst elements."""

from collections.abc import Callable

import numpy as np

from xconform.kernels import DType
from xconform.kernels.dtypes import Array

_EXPLAINS = 4  # times smaller than the error, what a guess leaves of it


def likely_cause(
    got: Array, terms: Array, finish: Callable[[Array], Array], types: tuple[DType, DType]
) -> str:
    """`terms` has a column for each element of `got`, and `finish` applies the epilogue to sums."""
    (dtype, out_dtype), k, total = types, len(terms), terms.sum(0)
    if not np.isfinite(got).all():
        return "memory that was never written, or a read outside an operand"
    if not got.any():
        return "they were never computed"
    error = np.linalg.norm(got - finish(total))
    guesses = {
        "the last {} of the {k} terms are left out: a K tail": total - terms[::-1].cumsum(0),
        "the first {} of the {k} terms are left out": total - terms.cumsum(0),
        "term {} of {k} is left out": total - terms,
        "term {} of {k} is added twice": total + terms,
    }
    for text, sums in guesses.items() if k else ():
        left = np.linalg.norm(got - finish(sums), axis=-1)
        if left.min() * _EXPLAINS < error:
            told = text.format(left.argmin() + 1, k=k)
            return told.replace(f"last 1 of the {k} terms are", f"last of the {k} terms is")
    if np.linalg.norm(got - total) * _EXPLAINS < error:
        return "the bias, the scales or the activation are left out"
    size = np.maximum(
        abs(finish(total)), abs(finish(np.sqrt((abs(terms) ** 2).sum(0))) - finish(0 * total))
    )
    lost = float(np.median(abs(got - finish(total)) / size))
    if dtype is DType.F32 and 2.0**-16 < lost < 2.0**-5:
        if lost > 2.0**-10:
            return 'the inputs are rounded to bf16 (to allow it, arithmetic="bf16")'
        advice = 'in Triton, tl.dot(a, b, input_precision="ieee"); to allow it, arithmetic="tf32"'
        return f"the inputs are rounded to tf32 or f16 ({advice})"
    if out_dtype.itemsize == 2 and lost < 2.0 ** (2 - out_dtype.bits) * max(k, 1) ** 0.5:
        allow = 'arithmetic={"full_partials": False} allows split-K partial sums'
        return f"a half-precision accumulator, or partial sums rounded to {out_dtype} ({allow})"
    return ""
