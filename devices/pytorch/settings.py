"""What torch's own settings let a product lose, as a user's program has left them."""

import operator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from xconform.kernels import Arithmetic, DType

_CUDA, _ONEDNN = "backends.cuda.matmul.", "backends.mkldnn.matmul."
_FOR_F32 = {"cuda": _CUDA + "fp32_precision", "npu": "npu.matmul.allow_hf32"}
_PARTIAL_SUMS = {
    DType.F16: _CUDA + "allow_fp16_reduced_precision_reduction",
    DType.BF16: _CUDA + "allow_bf16_reduced_precision_reduction",
}
_HALF_SUMS, _XPU_TF32 = _CUDA + "allow_fp16_accumulation", "backends.mkldnn.allow_tf32"


def settings_of(device_type: str) -> dict[str, Any]:
    """By its path under `torch`, each that bears on a product there."""
    paths = [_FOR_F32.get(device_type, _ONEDNN + "fp32_precision")]
    paths += {"cuda": [*_PARTIAL_SUMS.values(), _HALF_SUMS], "xpu": [_XPU_TF32]}.get(
        device_type, []
    )
    found = {}
    for path in paths:
        with suppress(AttributeError):  # an older torch
            found[path] = operator.attrgetter(path)(torch)
    return found


def arithmetic_now(dtype: DType, device_type: str) -> Arithmetic:
    """torch may add a bias in a step of its own, and so round twice."""
    now, arithmetic = settings_of(device_type), Arithmetic.standard(dtype)
    if dtype is DType.F32:
        modes = [now.get(_FOR_F32.get(device_type, _ONEDNN + "fp32_precision")), now.get(_XPU_TF32)]
        if "bf16" in modes:
            arithmetic = Arithmetic.standard(DType.BF16)
        elif "tf32" in modes or True in modes:
            arithmetic = Arithmetic.standard(DType.TF32)
    elif dtype is DType.F16 and now.get(_HALF_SUMS):
        arithmetic = replace(arithmetic, accumulator_bits=DType.F16.bits, full_partials=False)
    elif now.get(_PARTIAL_SUMS.get(dtype, "")):
        arithmetic = replace(arithmetic, full_partials=False)
    return replace(arithmetic, rounds_once=False)
