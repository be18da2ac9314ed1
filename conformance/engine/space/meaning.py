"""Which values, memory and history have a meaning for a product."""

from typing import Any

from xconform.conformance.engine.space.axes import (
    EXACT_KINDS,
    FENCES,
    HistoryKind,
    MemoryKind,
    ValueKind,
)
from xconform.conformance.engine.space.line import Line
from xconform.kernels import Arithmetic, DType, Problem
from xconform.kernels.operation import Factors, Product
from xconform.kernels.operations import Fused

PROBES = (
    *(ValueKind.INPUT_BITS, ValueKind.ACCUMULATOR, ValueKind.ROUNDING),
    *(ValueKind.INPUT_RANGE, ValueKind.RESULT_RANGE, ValueKind.SUBNORMALS),
)
"""They set each element of the factors by itself, and read the product unscaled."""
OF_WHOLE_RESULTS = (ValueKind.RESULT_SCALE, ValueKind.NORMWISE, ValueKind.ROUNDED)
"""They judge all elements together, so their rows cannot be picked."""
_LEAST_ROW = 128  # elements over which errors average out, as the normwise bound assumes


def meaningless(line: Line, arithmetic: Arithmetic) -> str | None:
    """Why `line` could tell nothing of a kernel that declares this arithmetic, or None."""
    product = line.product
    if line.picked and (line.values in OF_WHOLE_RESULTS or line.memory is not MemoryKind.GUARDED):
        return "its rows cannot be picked"
    if "scale_out" in product.operands and line.values is not ValueKind.RESULT_SCALE:
        return "libraries disagree on a result scale, so it needs values=result-scale"
    if line.fenced and line.memory not in FENCES:
        return "`fenced` needs memory=fence-after or memory=fence-before"
    if line.memory is MemoryKind.SHARED and (reason := _cannot_share(line)):
        return reason
    if line.memory in FENCES and (line.values, line.history) != (Line.values, Line.history):
        return "at a fence only one call is made, and its result is not looked at"
    is_plain = (line.values, line.memory, line.history) == (Line.values, Line.memory, Line.history)
    if not is_plain and 0 in (*product.size, product.batches):
        return "an empty product has no values to check"
    if line.history is HistoryKind.AFTER_NAN and not floating_factors(product):
        return "its factors are multiplied in types that have no NaN"
    is_quantised = not arithmetic.keeps_activations
    if line.history is HistoryKind.AFTER_NAN and is_quantised and not arithmetic.nonfinite:
        return "the kernel declares that it has no step for activations with NaN"
    if line.history is HistoryKind.AFTER_OTHER_SCALARS and not _has_scalars(line):
        return "it has no alpha and beta that could change"
    if line.values in EXACT_KINDS:
        return _not_exact(line.values, product, arithmetic)
    if product.dtype.is_integer or product.out_dtype.is_integer:
        return "whole numbers have no bound"
    if product.relaxed or product.out_dtype.is_fp8:
        return "a relaxed reduction and an fp8 output promise no precision"
    return None if line.values is ValueKind.NORMAL else _not_real(line.values, product, arithmetic)


def factor_names(product: Product) -> list[str]:
    """The operands that are multiplied, with the incoming gradient of a backward pass."""
    return [name for name, operand in product.operands.items() if operand.along or name == "grad"]


def floating_factors(product: Product) -> list[str]:
    return [name for name in factor_names(product) if not product.dtype_of(name).is_integer]


def _has_scalars(line: Line) -> bool:
    product = line.product
    if line.recipe is None or not isinstance(product, Problem) or product.form == "linear":
        return False
    return bool(product.c and product.alpha and product.beta)


def _cannot_share(line: Line) -> str | None:
    factors = [operand for operand in line.product.operands.values() if operand.along]
    layouts = [operand.layout for operand in factors]
    if len(factors) != 2 or len({(x.layout.shape, x.layout.offset, x.dtype) for x in factors}) > 1:
        return "its factors are not of one shape and type"
    if not all(layout.is_dense or layout.transposed().is_dense for layout in layouts):
        return "only factors without gaps can be the same memory"
    if (line.values, line.history) != (Line.values, Line.history):
        return "factors that share memory are checked in one call on whole numbers"
    if line.product.dtype.is_fp8 and (
        "c" in line.product.operands or line.product.out_dtype.is_fp8
    ):
        return "the sums of squares would not be exact"
    return None


def _not_exact(kind: ValueKind, product: Product, arithmetic: Arithmetic) -> str | None:
    if kind is ValueKind.INT8_RANGE and product.out_dtype is not DType.I32:
        return "it is no product of int8 into int32"
    if kind is ValueKind.RESULT_SCALE and "scale_out" not in product.operands:
        return "it has no result scale"
    if kind is not ValueKind.NONFINITE:
        return None
    if not arithmetic.nonfinite:
        return "the kernel declares that it does not keep NaN and Inf"
    if not (arithmetic.keeps_activations and floating_factors(product)):
        return "its factors are multiplied in types that have no NaN"
    if product.dtype is DType.SPARSE24:
        return "the zeros of a sparse weight are skipped, and a NaN with them"
    if "relu" in product.calls and not isinstance(product, Fused):
        return "IEEE 754 has a maximum that keeps NaN and one that drops it"
    # Whether a scalar of 0 hides a NaN differs between sound libraries, but for beta and C.
    inner: Any = getattr(product, "forward", product)
    is_zero = not getattr(inner, "alpha", 1) or (
        inner is not product and "c" in inner.operands and not inner.beta
    )
    return "a scalar of 0, or fp8, may hide NaN" if is_zero or product.out_dtype.is_fp8 else None


def _not_real(kind: ValueKind, product: Product, arithmetic: Arithmetic) -> str | None:
    shares = any(product.layouts[name].overlaps for name in factor_names(product))
    if kind is ValueKind.NORMWISE:
        is_dense = type(product) is Problem and product.alpha != 0
        return None if is_dense and product.n >= _LEAST_ROW and not shares else "its rows are short"
    if kind is ValueKind.ROUNDED:
        is_half = product.out_dtype is product.dtype and product.dtype.itemsize == 2
        is_layer = type(product) in (Problem, Fused) and not getattr(product, "used_twice", False)
        return None if is_half and is_layer and not shares else "it is no layer in f16 or bf16"
    if kind is ValueKind.MIXED_SCALES:
        return None if arithmetic.keeps_activations else "its activations are scaled to int8"
    if not (factors := product.factors) or not arithmetic.keeps_activations:
        return "it is no plain product of two matrices"
    narrow = Arithmetic.standard(factors.left.dtype).accumulator_bits
    if kind not in (ValueKind.INPUT_BITS, ValueKind.INPUT_RANGE, ValueKind.SUBNORMALS) and (
        factors.left.dtype is not product.dtype and narrow < arithmetic.accumulator_bits
    ):
        return "the sum within a block may be kept in fewer bits than the sum of the blocks"
    if kind not in PROBES:
        return None
    layouts = (product.layouts[factor.name] for factor in (factors.left, factors.right))
    expanded = any(n > 1 and not x for one in layouts for n, x in zip(one.shape, one.strides))  # noqa: B905
    # In f16 a product may be past the range until alpha has scaled it, in the accumulator.
    scales_down = kind is ValueKind.RESULT_RANGE and type(product) is Problem
    scales_down &= factors.gain == 0.5 and product.dtype is DType.F16 and arithmetic.rounds_once
    if shares or expanded or (factors.gain != 1 and not scales_down):
        return "a probe needs factors whose elements are each their own, and an alpha of 1"
    return _not_probed(kind, product, factors, arithmetic)


def _not_probed(
    kind: ValueKind, product: Product, factors: Factors, arithmetic: Arithmetic
) -> str | None:
    depth, out, left = factors.left.shape[-1], product.out_dtype, factors.left.dtype
    in_parts = len(factors.left.summed) > 1
    # A library that does not fuse may round to the factors' type before it widens the result.
    widened = product.operation != Problem.operation and out.bits > left.bits and not left.is_fp8
    match kind:
        case ValueKind.ACCUMULATOR if depth < 3 or in_parts:
            return "the probe needs one sum of 3 terms or more"
        case ValueKind.ROUNDING:
            truncates = not arithmetic.nearest and out.bits + 2 > arithmetic.accumulator_bits
            if depth < 2 or in_parts or widened or truncates or not arithmetic.full_partials:
                return "the probe needs a sum of 2 terms that is not cut before its last rounding"
        case ValueKind.RESULT_RANGE:
            reaches = min(arithmetic.exponent_bits, left.exponent_bits) >= out.exponent_bits
            if factors.right.integers or not (reaches or "scale_b" in product.operands):
                return "the declared range of the inputs does not reach the ends of the output's"
        case ValueKind.SUBNORMALS if arithmetic.exponent_bits < left.exponent_bits:
            return "the kernel declares a narrower range than its type's"
    return None
