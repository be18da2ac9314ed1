"""What torch's operators beyond the dense product may be given, on any backend.

A backend's library is asked which options it takes, so no table here says what one card declines.
They hold the arguments that an operator has, the sizes that it takes, and the layouts outside of
which it is silently wrong or crashes.
"""

from dataclasses import replace

from xconform.kernels import Capability, DType
from xconform.kernels.capability import COLUMNS, ROWS, UNLIMITED
from xconform.kernels.dtypes import MOST_USED
from xconform.kernels.operation import Product
from xconform.kernels.operations import Grouped
from xconform.kernels.operations.quantized import ANY_SCALES

_DENSE, _BY_ROW = ("row-major",), ("row-major", "padded", "offset")
_ACTIVATIONS = tuple(f"{dtype} activations" for dtype in MOST_USED)
RAGGED = ("ragged in M", "ragged in N", "ragged in K", "equal groups")
ODD_GROUPS = ("group sizes that 16 does not divide", "groups that start off 16 bytes")

INT4 = Capability(
    name="_weight_int4pack_mm",
    multiples=(1, 16, 32),
    least=(1, 16, 32),
    layouts={"a": _DENSE, "q": _DENSE, "scales": _DENSE, "zeros": _DENSE},
    calls=(
        *_ACTIVATIONS,
        *(f"groups of {size}" for size in (32, 64, 128, 256)),
        *("no zero points", "added zero points", *ANY_SCALES),
    ),
    tries=("groups of 16", "groups of 48", "a short last group"),
)
INT8 = Capability(
    name="_weight_int8pack_mm",
    layouts={"a": _DENSE, "q": _DENSE, "scales": _DENSE},
    calls=(*_ACTIVATIONS, *ANY_SCALES, "scales by channel", "no zero points"),
)
SPARSE = Capability(
    name="to_sparse_semi_structured",
    multiples=(1, 16, 16),
    least=(1, 16, 16),
    most=(2**21 - 32, 2**21 - 32, UNLIMITED),  # cuSPARSELt declines a result with a side of 2^21
    calls=("f16 activations", "bf16 activations", "bias"),
)
GROUPED = Capability(
    name="_grouped_mm",
    calls=(*RAGGED, *ODD_GROUPS, "a rest past the last group"),
    layouts={"offsets": ("row-major", "offset")},
)
SCALED_GROUPED = Capability(
    name="_scaled_grouped_mm",
    multiples=(1, 16, 16),
    calls=GROUPED.calls,
    layouts={**GROUPED.layouts, "a": ROWS, "b": COLUMNS},
)
BLOCK_SCALED = Capability(name="scaled_mm", layouts={"a": _DENSE, "b": ("column-major",)})
MX = ("1x32 by 1x32 blocks", "unswizzled scales")
_IN_BLOCKS_OF_128 = replace(
    BLOCK_SCALED,
    multiples=(4, 16, 128),
    least=(4, 16, 128),
    calls=(
        *("1x128 by 128x128 blocks", "1x128 by 1x128 blocks", "128x128 by 1x128 blocks"),
        *("unswizzled scales", "scales filled with NaN"),
    ),
    tries=("128x128 scales not in fours", "a short last block", "B in e5m2", "odd scale strides"),
)
_IN_SHORT_BLOCKS = replace(
    BLOCK_SCALED,
    multiples=(1, 16, 32),
    least=(1, 16, 32),
    calls=(*MX, "1x16 by 1x16 blocks", "swizzled scales", "global scales", "no global scales"),
)
FUSED = Capability(name="_addmm_activation", calls=("bias", "addmm", "relu", "gelu"))


def usual_operation(operation: str, dtype: DType) -> Capability | None:
    """None where torch has no operator."""
    if operation in ("grouped", "backward.grouped"):
        step = 16 // dtype.itemsize
        return SCALED_GROUPED if dtype.is_fp8 else replace(GROUPED, multiples=(1, step, step))
    if operation == "block-scaled":
        return _IN_BLOCKS_OF_128 if dtype is DType.E4M3_BLOCK else _IN_SHORT_BLOCKS
    if operation == "fused" and dtype in MOST_USED:
        return replace(FUSED, outputs=(dtype,))
    if operation == "quantized":
        return {DType.W4A16: INT4, DType.W8A16: INT8, DType.SPARSE24: SPARSE}.get(dtype)
    return Capability() if operation in ("complex", "backward") else None


def grouped_limit(problem: Product) -> str | None:
    """`_grouped_mm` takes matrices whose lines lie apart, and each start on 16 bytes.

    That is no limit on the gradient that autograd hands it, which no caller chooses.
    """
    if not isinstance(getattr(problem, "forward", problem), Grouped):
        return None
    for name in "ab":
        if (layout := problem.layouts.get(name)) and layout.size:
            *steps, unit = sorted(layout.strides, reverse=True)
            aligned = not any(x * problem.dtype.itemsize % 16 for x in (*steps, layout.offset))
            if not aligned or unit != 1 or 1 not in layout.strides[-2:] or layout.overlaps:
                return f"_grouped_mm needs the rows or columns of {name} to start on 16 bytes"
    return None
