"""The `hipblaslt-bench` commands that `HIPBLASLT_LOG_MASK=32` prints.

The library is column-major, so torch asks it for the transpose of `a @ b`: its A is torch's `b`,
its B is `a`, and its M is torch's N.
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

_CALL = re.compile(r"hipblaslt-bench +-.{0,2000}")
_TYPES = {
    "f64_r": DType.F64,
    "f32_r": DType.F32,
    "f16_r": DType.F16,
    "bf16_r": DType.BF16,
    "i8_r": DType.I8,
    "i32_r": DType.I32,
    "f8_r": DType.E4M3,
    "bf8_r": DType.E5M2,
    "f8_fnuz_r": DType.E4M3FNUZ,
    "bf8_fnuz_r": DType.E5M2FNUZ,
}
_NOT_READ = ("grouped_gemm", "gradient", "use_e", "scaleAlpha_vector", "swizzleA", "swizzleB")
_ONE_SCALE, _ROW_SCALES = {"", "0", "1", "s"}, {"2", "v"}  # as several versions spell them


def calls(text: str) -> list[str]:
    return _CALL.findall(text)


def parse(line: str) -> list[Entry]:
    if line.count("hipblaslt-bench") > 1:
        raise Unusable(CUT_SHORT)
    options = dict(re.findall(r" --?([A-Za-z]\w*)(?: +(-?\d[\w.+-]*|\w+))?", line))
    for name in _NOT_READ:
        if name in options:
            raise Unusable(f"--{name} is not read")
    compute = options["compute_type"]
    dtype, out_dtype = dtypes_of([options[f"{x}_type"] for x in "abd"], _TYPES)
    if dtype is DType.F32 and compute == "xf32_r":
        dtype = DType.TF32
    activation = options.get("activation_type", "none")
    if activation not in ("none", "relu", "gelu"):
        raise Unusable(f"the activation {activation} is not read")
    scales = {options.get(f"scale{x}", "") for x in "AB"}
    if not scales <= _ONE_SCALE | _ROW_SCALES:
        raise Unusable("block scales are not read from a log")

    n, m, k = (int(options[name]) for name in "mnk")
    a = _matrix(options, "b", (m, k), options["transB"])
    b = _matrix(options, "a", (k, n), options["transA"])
    alpha, beta = float(options["alpha"]), float(options["beta"])
    c = None
    if "bias_vector" in options:
        if beta:
            raise Unusable(TWO_ADDENDS)
        c, beta = Layout.dense(n), 1.0
    elif beta or (alpha != 1 and not dtype.is_fp8):  # torch takes an alpha only beside a C
        c = _matrix(options, "c", (m, n), "N")
    return entries(
        dtype,
        out_dtype,
        a,
        b,
        c,
        alpha=alpha,
        beta=beta,
        row_scales=dtype.is_fp8 and not scales.isdisjoint(_ROW_SCALES),
        activation="" if activation == "none" else activation,
    )


def _matrix(options: Mapping[str, str], name: str, shape: tuple[int, int], trans: str) -> Layout:
    """The library's operand `name`, as torch sees it."""
    leading = int(options[f"ld{name}"])
    matrix = Layout(shape, (leading, 1) if trans == "N" else (1, leading))
    return stacked(matrix, int(options["batch_count"]), int(options[f"stride_{name}"]))
