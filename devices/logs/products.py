"""From a call in a vendor's log to what `record_gemms` would have written for it."""

import json
from collections.abc import Mapping, Sequence

from xconform.kernels import DType, Layout
from xconform.kernels.arrangement import COLUMN, ROW
from xconform.kernels.recipes import plain_of
from xconform.kernels.recorded import Entry, Gemm, Operand

CUT_SHORT = "the line is cut short or garbled"
TWO_ADDENDS = "it adds both a bias and a matrix"


class Unusable(Exception):
    """A call that gives no product. Calls are counted by the message, so it holds no sizes."""


def dtypes_of(types: Sequence[str], names: Mapping[str, DType]) -> tuple[DType, DType]:
    """Those of the inputs and the output, from a library's `types` of A, B and the output."""
    a, b, out = types
    if a != b or a not in names or names.get(out) not in names[a].outputs:
        raise Unusable(f"there is no dense product of {a} and {b} to {out}")
    return names[a], names[out]


def stacked(matrix: Layout, batch: int, stride: int) -> Layout:
    """A log does not tell a batch of one from a single matrix."""
    if batch == 1:
        return matrix
    return Layout((batch, *matrix.shape), (stride, *matrix.strides), matrix.offset)


def entries(
    dtype: DType,
    out_dtype: DType,
    a: Layout,
    b: Layout,
    c: Layout | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    row_scales: bool = False,
    activation: str = "",
) -> list[Entry]:
    """The dense product, and the fused one too if it has an `activation`."""
    found: list[Entry] = [
        Gemm(
            dtype.value,
            Operand(a.shape, a.strides, a.offset),
            Operand(b.shape, b.strides, b.offset),
            Operand(c.shape, c.strides) if c else None,
            alpha=alpha if c else 1.0,
            beta=beta if c else 1.0,
            out_dtype=None if out_dtype is dtype.outputs[0] else out_dtype.value,
            row_scales=row_scales,
        )
    ]
    if activation:
        recipe: dict[str, object] = {"size": (a.shape[-2], b.shape[-1], a.shape[-1])}
        for name, one in (("a", a), ("b", b)):
            recipe[name] = COLUMN if one.strides[-2] == 1 < one.strides[-1] else ROW
        if len(a.shape) > 2:
            recipe["batch"] = (a.shape[:1], b.shape[:1])
        if c:
            recipe["bias"] = "row" if len(c.shape) < 2 else "full"
        found.append(json.dumps(plain_of("fused", dtype, recipe | {"activation": activation})))
    return found
