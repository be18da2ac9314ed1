"""What a kernel promises about its arithmetic. Every tolerance is derived from this."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace

from xconform.kernels.dtypes import SCHEMES, WEIGHT_FORMATS, DType


@dataclass(frozen=True)
class Arithmetic:
    """In every field, more (or True) is the stronger promise."""

    input_bits: int
    """Significant bits of each input that reach the multiplier: 11 for tf32."""
    exponent_bits: int
    """Exponent bits of each input that reach the multiplier."""
    accumulator_bits: int
    """Significant bits of the running sum."""
    nearest: bool = True
    """The running sum rounds to nearest. Matrix units truncate."""
    rounds_once: bool = True
    """False if the product is rounded to the output type before C is added."""
    full_partials: bool = True
    """False if split-K partial sums are rounded to the output type."""
    subnormals: bool = True
    """False if subnormal inputs or results may be flushed to zero."""
    nonfinite: bool = True
    """NaN and Inf propagate, and overflow gives Inf, as in IEEE 754."""
    exact_sums: bool = True
    """False if a sum of terms of both signs may be off in the accumulator's last bits, even where
    it needs no rounding: the f16 and bf16 matrix units of AMD's RDNA3, which keep 22 bits."""
    keeps_activations: bool = True
    """False if, beside quantised weights, the kernel scales activations to int8, by any step."""
    centres_activations: bool = True
    """False if it then maps each row's least and greatest to -128 and 127, with a zero point."""
    known_step: bool = False
    """True if its step is just that, or else a block's largest magnitude over 127. Whole numbers
    then survive it, and checks are exact."""
    repeatable: bool = False
    """True if the same call gives the same bits each time."""
    batch_invariant: bool = False
    """True if a row or matrix of the result has the same bits, whatever others the call has."""
    full_activations: bool = True
    """False if int8 activations must keep to 7 bits, with none above 0. Without VNNI, x86 adds 128
    to them, and saturates the sum of two neighbouring products at 16 bits."""
    zero_scales: bool = True
    """False if it refuses a scale of 0, which a quantiser may give to a block of zeros."""

    @property
    def scales_by_127(self) -> bool:
        return self.known_step and not self.keeps_activations

    @staticmethod
    def standard(dtype: DType) -> Arithmetic:
        """What sound libraries give for `dtype`, on ordinary or on matrix units."""
        plain = Arithmetic(dtype.bits, dtype.exponent_bits, 24)
        match dtype:
            case DType.F64 | DType.C128:
                return replace(plain, accumulator_bits=53)
            case DType.TF32:
                return replace(plain, input_bits=11, nearest=False, subnormals=False)
            case DType.F16:
                return replace(plain, nearest=False)
            case DType.W8A8 | DType.W4A8:
                return replace(plain, nearest=False, subnormals=False, keeps_activations=False)
            case _ if dtype is DType.BF16 or dtype in SCHEMES:
                return replace(plain, nearest=False, subnormals=False)
            case _ if dtype.is_fp8:
                return replace(plain, accumulator_bits=14, nearest=False)
            case DType.I8:
                return replace(plain, accumulator_bits=31)
        return plain

    def below_floor(self, dtype: DType) -> list[str]:
        """The fields in which this promises less than any kernel of `dtype` may."""
        standard = Arithmetic.standard(DType.TF32 if dtype is DType.F32 else dtype)
        floor = {
            "input_bits": standard.input_bits,
            # Some units emulate f32 and bf16 on f16 multipliers, whose range is f16's.
            "exponent_bits": standard.exponent_bits if dtype is DType.F64 else 5,
            # Matrix units of some generations lose a bit or two when they align the terms.
            "accumulator_bits": standard.accumulator_bits - (0 if dtype in _EXACTING else 2),
            "exact_sums": dtype in _EXACTING,
            # Giving these up excuses a kernel from the probes. Only quantised weights justify it.
            "keeps_activations": dtype not in WEIGHT_FORMATS,
            "centres_activations": dtype not in WEIGHT_FORMATS,
            "full_activations": dtype not in WEIGHT_FORMATS,
        }
        floor["exponent_bits"] = min(floor["exponent_bits"], dtype.exponent_bits)
        own = asdict(self)
        return [
            f"{field} is {own[field]}, under the floor of {least} for {dtype}"
            for field, least in floor.items()
            if own[field] < least
        ]


_EXACTING = (DType.F64, DType.C128, DType.I8)
