"""The epilogue, the output, and the forms of the call."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan.planner import Slice
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.space.axes import HistoryKind, ValueKind
from xconform.conformance.engine.verdicts import Unsupported
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import (
    COLUMN,
    OFFSETS,
    PADDED,
    STACKS,
    STEPPED,
)
from xconform.kernels.dtypes import FP8
from xconform.kernels.operations.dense import (
    ALPHAS,
    BATCHES,
    BETAS,
    BIASES,
)

_ANY_C = ["full", "full", "row", *BIASES]


@requirement("gemm.epilogue.bias", sizes="any")
def test_bias(case: Case) -> None:
    """C is added, in each shape that broadcasts, and in any layout and alignment."""
    case.search(*({"bias": bias} for bias in BIASES), shares=2)


@requirement("gemm.epilogue.scalars", sizes="any")
def test_scalars(case: Case) -> None:
    """alpha and beta each scale their own term, on every path."""
    alpha, beta = {"alpha": list(ALPHAS)}, {"beta": list(BETAS[1:])}
    case.search(*({"bias": _ANY_C, **x} for x in (alpha, beta, alpha | beta)), shares=3)


@requirement("gemm.epilogue.beta-zero", sizes="any")
def test_beta_zero(case: Case) -> None:
    """With beta = 0, NaN in C does not reach the result."""
    case.search({"bias": _ANY_C, "beta": 0.0})


@requirement("gemm.epilogue.scales", dtypes=FP8, sizes="any")
def test_scales(case: Case) -> None:
    """The scales of fp8 inputs apply, one for each tensor or one for each row and column."""
    case.search({"row scales": False}, {"row scales": True})


@requirement("gemm.epilogue.result-scale", dtypes=FP8)
def test_result_scale(case: Case) -> None:
    """The scale of an fp8 result applies. Some libraries multiply by it and some divide."""
    narrow = [dtype.is_fp8 for dtype in case.dtype.outputs].index(True)
    scaled = {"out_dtype": narrow, "result scale": True, "values": ValueKind.RESULT_SCALE}
    case.search({**scaled, "history": HistoryKind.FRESH})


@requirement("gemm.output.dtype", dtypes=(DType.F16, DType.BF16, *FP8), sizes="any")
def test_output_dtype(case: Case) -> None:
    """Results in another type than the usual one are right."""
    case.search(*({"out_dtype": index} for index in range(1, len(case.dtype.outputs))), shares=2)


@requirement(
    "gemm.output.strided",
    sizes="any",
    must_include=(
        lambda p: not p.out.is_dense or p.out.offset,
        "output that is strided or misaligned",
    ),
)
def test_output_strides(case: Case) -> None:
    """A transposed, padded, stepped or misaligned output is filled, and its gaps are left alone."""
    choices: list[Slice] = [
        {"out": COLUMN},
        {"out": list(PADDED)},
        {"out": list(STEPPED)},
        {"out.offset": list(OFFSETS)},
        {"out.stack": list(STACKS), "batch": list(BATCHES)},
    ]
    case.search(*({"allocate": False, **choice} for choice in choices), shares=3)


@requirement("gemm.output.inplace", sizes="any")
def test_in_place(case: Case) -> None:
    """Accumulating into C itself is right."""
    case.search({"bias": "full", "inplace": True})


@requirement("gemm.call.matmul", sizes="any")
def test_matmul(case: Case) -> None:
    """matmul is right, whichever routine it hands matrices, batches and vectors to."""
    _needs_forms(case)
    vectors = ({"call": "vector", "bias": None, "sizes": (f"{side} = 1",)} for side in "MN")
    case.search({"call": "matmul", "bias": None}, *vectors, shares=2)


@requirement("gemm.call.linear", sizes="any")
def test_linear(case: Case) -> None:
    """linear is right in all ranks of its input, weight and bias, and without a bias."""
    _needs_forms(case)
    ones = (("M = 1",), ("N = 1",), ("M = 1", "N = 1"))
    vectors = ({"call": "linear of vectors", "sizes": sizes} for sizes in ones)
    case.search({"call": "linear", "b": COLUMN}, {"call": "linear"}, *vectors, shares=2)


def _needs_forms(case: Case) -> None:
    if not case.kernel.has_forms:
        raise Unsupported("the kernel has a single entry point")


def _has_options(problem: Problem) -> bool:
    return bool(problem.batch or problem.c) or any(x.traits() for x in problem.layouts.values())


_OPTIONS = (_has_options, "layout, batch or epilogue beyond a plain product")


@requirement("gemm.combined", sizes="any", must_include=_OPTIONS)
def test_combined(case: Case) -> None:
    """Sizes, layouts, alignments, batches, epilogues, outputs and calls are right together."""
    case.search(shares=4)
