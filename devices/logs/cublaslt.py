"""The lines of `CUBLASLT_LOG_LEVEL=2` and up.

cuBLAS's own GEMMs are among them, under names such as `cublasLtHSHMatmul`. The library is
column-major, so torch asks it for the transpose of `a @ b`: its A is torch's `b`, and its B is `a`.
"""

import re
from collections.abc import Mapping

from xconform.devices.logs.products import (
    CUT_SHORT,
    TWO_ADDENDS,
    Unusable,
    dtypes_of,
    entries,
    stacked,
)
from xconform.kernels import DType, Layout
from xconform.kernels.recorded import Entry

_CALL = re.compile(r"\[Trace\]\[cublasLt[A-Za-z0-9]{0,9}Matmul\].{0,2000}")
_ADDRESS = re.compile(
    r"""=0[Xx](?:
        (?<![AB]=0X)\w+ | [\dA-F]*[02468ACE]00\b  # all of one that is not A's or B's, or is aligned
        | [\dA-F]+(?=[\dA-F]{3})  # of any other, all but the digits that tell its alignment
    )""",
    re.VERBOSE,
)
_ALIGNED = 512  # bytes, as torch allocates
_TYPES = {
    "R_64F": DType.F64,
    "R_32F": DType.F32,
    "R_16F": DType.F16,
    "R_16BF": DType.BF16,
    "R_8I": DType.I8,
    "R_32I": DType.I32,
    "R_8F_E4M3": DType.E4M3,
    "R_8F_E5M2": DType.E5M2,
}
_EPILOGUES = ("DEFAULT", "BIAS", "RELU", "RELU_BIAS", "GELU", "GELU_BIAS")
_ROW_SCALES = "OUTER_VEC_32F"


def calls(text: str) -> list[str]:
    """Each without its time and addresses, so that calls of one product are alike."""
    return [_ADDRESS.sub("=", line) for line in _CALL.findall(text)]


def parse(line: str) -> list[Entry]:
    """The line has no alpha, and of beta at most whether it is 0. Both are taken as 1."""
    groups = {name: _fields(text) for name, text in re.findall(r" (\w+)=\[([^][]*)\]", line)}
    fields, compute = _fields(line), groups["computeDesc"]
    if not fields["beta"] or line.count(" Adesc=") > 1:
        raise Unusable(CUT_SHORT)
    dtype, out_dtype = dtypes_of([groups[f"{x}desc"]["type"] for x in "ABD"], _TYPES)
    if dtype is DType.F32 and compute["computeType"].endswith("TF32"):
        dtype = DType.TF32
    epilogue = compute.get("epilogue", "DEFAULT").removeprefix("EPILOGUE_")
    if epilogue not in _EPILOGUES:
        raise Unusable(f"the epilogue {epilogue} is not read")
    scales = {compute.get(f"{x}ScaleMode", "SCALAR_32F") for x in "ab"}
    if not scales <= {"SCALAR_32F", _ROW_SCALES}:
        raise Unusable("block scales are not read from a log")

    a, b = (
        _matrix(groups[f"{x}desc"], int(fields[x] or "0", 16) % _ALIGNED // dtype.itemsize)
        for x in "AB"
    )
    a = a if compute.get("transa", "OP_N") == "OP_N" else a.transposed()
    b = b if compute.get("transb", "OP_N") == "OP_N" else b.transposed()
    c = None if fields["beta"] == "0" else _matrix(groups["Cdesc"])
    bias = Layout.dense(a.shape[-2]) if epilogue.endswith("BIAS") else None  # along D's rows
    if c and bias:
        raise Unusable(TWO_ADDENDS)
    if not _is_row_major(groups["Ddesc"]):
        a, b, c = b.transposed(), a.transposed(), c.transposed() if c else bias
    elif bias:
        c = Layout.dense(bias.size, 1)
    activation = epilogue[:4].lower() if epilogue.startswith(("RELU", "GELU")) else ""
    row_scales = _ROW_SCALES in scales
    return entries(dtype, out_dtype, a, b, c, row_scales=row_scales, activation=activation)


def _fields(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?<!\w)(\w+)=([\w?.+-]*)", text))


def _is_row_major(descriptor: Mapping[str, str]) -> bool:
    order = descriptor.get("order", "COL").removeprefix("ORDER_")
    if order not in ("COL", "ROW"):
        raise Unusable(f"the order {order} is not read")
    return order == "ROW"


def _matrix(descriptor: Mapping[str, str], offset: int = 0) -> Layout:
    rows, columns, leading = (int(descriptor[name]) for name in ("rows", "cols", "ld"))
    strides = (leading, 1) if _is_row_major(descriptor) else (1, leading)
    batch, stride = descriptor.get("batchCount", "1"), descriptor.get("stridedBatchOffset", "0")
    return stacked(Layout((rows, columns), strides, offset), int(batch), int(stride))
