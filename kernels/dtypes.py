"""The element types of a GEMM."""

from __future__ import annotations

from enum import StrEnum
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class DType(StrEnum):
    """An element type. `tf32` is f32 storage with the vendor's reduced mode on."""

    F64 = "f64"
    F32 = "f32"
    TF32 = "tf32"
    F16 = "f16"
    BF16 = "bf16"
    I8 = "i8"
    E4M3 = "e4m3"
    E5M2 = "e5m2"
    E4M3FNUZ = "e4m3fnuz"
    E5M2FNUZ = "e5m2fnuz"
    I32 = "i32"  # only ever an output
    C64 = "c64"
    C128 = "c128"
    # Schemes of elements and scales, whose operands each have one of the other types.
    W4A16 = "w4a16"
    W8A16 = "w8a16"
    W8A8 = "w8a8"
    W4A8 = "w4a8"
    W2A16 = "w2a16"
    W3A16 = "w3a16"
    W5A16 = "w5a16"
    W6A16 = "w6a16"
    W7A16 = "w7a16"
    NF4 = "nf4"
    LUT4 = "lut4"  # any codebook of 16 numbers
    Q2_K = "q2_k"
    Q3_K = "q3_k"
    Q4_K = "q4_k"
    Q5_K = "q5_k"
    Q6_K = "q6_k"
    SPARSE24 = "sparse24"
    CUSTOM = "custom"  # a format that only its kernel knows
    E4M3_BLOCK = "e4m3-block"
    MXFP8 = "mxfp8"
    MXFP4 = "mxfp4"
    NVFP4 = "nvfp4"
    # Only ever storage: of pairs of 4-bit numbers, of MX's scales, and of a result that is wrong.
    U8 = "u8"
    E8M0 = "e8m0"
    I64 = "i64"

    @classmethod
    def parse(cls, text: str) -> DType:
        """The input type that `text` names, in any of its usual spellings."""
        name = text.strip().lower().removeprefix("torch.")
        for dtype, spellings in _SPELLINGS.items():
            if name == dtype or name in spellings.split():
                return dtype
        raise ValueError(f"unknown dtype {text!r}; choose from {', '.join(_SPELLINGS)}")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy type of its storage."""
        scalar: type[np.generic] = getattr(self._library, _NUMPY[self])
        return np.dtype(scalar)

    @property
    def _library(self) -> Any:
        """ml_dtypes takes most of a second to import, so only its own types wait for it."""
        return np if hasattr(np, _NUMPY[self]) else import_module("ml_dtypes")

    @cached_property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @cached_property
    def is_integer(self) -> bool:
        return self in (DType.I8, DType.I32, DType.U8, DType.I64)

    @cached_property
    def is_complex(self) -> bool:
        return self in (DType.C64, DType.C128)

    @cached_property
    def is_fp8(self) -> bool:
        return self in FP8

    @cached_property
    def bits(self) -> int:
        """Significant bits in storage: every whole number below 2**bits is exact."""
        if self.is_integer:
            return 8 * self.itemsize - 1
        return int(self._float.nmant) + 1

    @cached_property
    def exponent_bits(self) -> int:
        return 0 if self.is_integer else int(self._float.bits) - self.bits

    @cached_property
    def largest(self) -> float:
        return 2.0**self.bits - 1 if self.is_integer else float(self._float.max)

    @cached_property
    def smallest_normal(self) -> float:
        return 1.0 if self.is_integer else float(self._float.smallest_normal)

    @property
    def _float(self) -> Any:
        return self._library.finfo(self.numpy)

    @cached_property
    def has_infinity(self) -> bool:
        return not self.is_integer and self not in (DType.E4M3, *FNUZ)

    @cached_property
    def outputs(self) -> tuple[DType, ...]:
        """The types that a product of this input type may have, the usual one first."""
        if self.is_fp8:
            return (
                DType.BF16,
                DType.F32,
                DType.F16,
                DType.E4M3FNUZ if self in FNUZ else DType.E4M3,
            )
        if self in SCHEMES:
            return (DType.BF16, DType.F32, DType.F16)
        if self in (DType.F16, DType.BF16):
            return (self, DType.F32)
        return ({DType.I8: DType.I32, DType.TF32: DType.F32}.get(self, self),)


FNUZ = (DType.E4M3FNUZ, DType.E5M2FNUZ)
"""The fp8 of AMD's MI300: its exponent is biased by one more, and -0 is its only NaN."""
BASIC = tuple(map(DType, ("f64", "f32", "tf32", "f16", "bf16", "i8", "e4m3", "e5m2")))
"""What a kernel that lists no capabilities is sent."""
INPUTS = BASIC
"""Those of the dense product."""
FLOATS = tuple(dtype for dtype in (*BASIC, *FNUZ) if not dtype.is_integer)
FP8 = (DType.E4M3, DType.E5M2, *FNUZ)
_ALL = tuple(DType)
SCHEMES = _ALL[_ALL.index(DType.W4A16) : _ALL.index(DType.U8)]
WEIGHT_FORMATS = SCHEMES[: SCHEMES.index(DType.E4M3_BLOCK)]
"""Those in which the activations are no part of the weights' format."""
MOST_USED = (DType.F32, DType.F16, DType.BF16)

_NUMPY = {
    DType.F64: "float64",
    DType.F32: "float32",
    DType.TF32: "float32",
    DType.F16: "float16",
    DType.BF16: "bfloat16",
    DType.I8: "int8",
    DType.E4M3: "float8_e4m3fn",
    DType.E5M2: "float8_e5m2",
    DType.E4M3FNUZ: "float8_e4m3fnuz",
    DType.E5M2FNUZ: "float8_e5m2fnuz",
    DType.I32: "int32",
    DType.C64: "complex64",
    DType.C128: "complex128",
    **dict.fromkeys(SCHEMES, "bfloat16"),  # their usual output
    DType.U8: "uint8",
    DType.E8M0: "float8_e8m0fnu",
    DType.I64: "int64",
}

_SPELLINGS = {
    DType.F64: "fp64 float64 double",
    DType.F32: "fp32 float32 float single",
    DType.TF32: "tensorfloat32 hf32",
    DType.F16: "fp16 float16 half",
    DType.BF16: "bfloat16",
    DType.I8: "int8 s8",
    DType.E4M3: "fp8 f8 e4m3fn f8e4m3 fp8e4m3 fp8_e4m3 float8_e4m3 float8_e4m3fn",
    DType.E5M2: "bf8 f8e5m2 fp8e5m2 fp8_e5m2 float8_e5m2",
    DType.E4M3FNUZ: "fp8_e4m3fnuz float8_e4m3fnuz",
    DType.E5M2FNUZ: "fp8_e5m2fnuz float8_e5m2fnuz",
    DType.C64: "complex64 cfloat",
    DType.C128: "complex128 cdouble",
    **dict.fromkeys(SCHEMES, ""),
    DType.W4A16: "int4",
    DType.W2A16: "int2",
    DType.W3A16: "int3",
    DType.SPARSE24: "2:4",
    DType.E4M3_BLOCK: "e4m3_block fp8-block",
}
_UNSIGNED = {size: np.dtype(f"u{size}" if size < 16 else "V16") for size in (1, 2, 4, 8, 16)}


def bits(array: Array) -> Array:
    """`array` as unsigned integers, in which NaN equals itself."""
    return array.view(_UNSIGNED[array.itemsize])


def widen(array: Array, wide: type[np.floating] = np.float64) -> Array:
    """`array` in a float type that holds it exactly. It may be the same memory."""
    if array.dtype.kind == "c":
        return array.astype(np.result_type(array, wide), copy=False)
    # NumPy converts f16 and fp8 slowly.
    if array.dtype == np.float16 or (array.itemsize == 1 and array.dtype.kind != "i"):
        # In the order of its memory, which `take` would not keep.
        if array.ndim > 1 and array.strides[-2] < array.strides[-1]:
            return widen(array.swapaxes(-1, -2), wide).swapaxes(-1, -2)
        return np.asarray(_table(array.dtype, np.dtype(wide)).take(bits(array), mode="wrap"))
    with np.errstate(invalid="ignore"):
        return array.astype(wide, copy=False)


@cache
def _table(dtype: np.dtype[Any], wide: np.dtype[Any]) -> Array:
    patterns = np.arange(256**dtype.itemsize).astype(_UNSIGNED[dtype.itemsize])
    with np.errstate(invalid="ignore"):
        return patterns.view(dtype).astype(wide)
