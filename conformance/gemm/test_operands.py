"""The epilogue, the output, and the forms of the call."""

from contextlib import suppress

from numpy.random import Generator

from xconform.conformance.engine import sizes
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import check_drawn
from xconform.conformance.engine.exact import exact, whole_numbers
from xconform.conformance.engine.mismatch import assert_equal
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.staging import Staged
from xconform.conformance.engine.verdicts import Unsupported, during
from xconform.kernels import DType, Problem
from xconform.kernels.arrangement import COLUMN, OFFSETS, PADDED, STACKS, STEPPED
from xconform.kernels.dtypes import FP8, widen
from xconform.kernels.operation import Recipe
from xconform.kernels.operations.dense import ALPHAS, AXES, BATCHES, BETAS, BIASES, axes_before

_ANY_C = ["full", "full", "row", *BIASES]


@requirement("gemm.epilogue.bias", sizes="any")
def test_bias(case: Case) -> None:
    """C is added, in each shape that broadcasts, and in any layout and alignment."""
    vary = axes_before("bias", "c", "c.offset", "c.stack")
    check_drawn(case, exact, *({"bias": bias} for bias in BIASES), vary=vary, seconds=0.3)


@requirement("gemm.epilogue.scalars", sizes="any")
def test_scalars(case: Case) -> None:
    """alpha and beta each scale their own term, on every path."""
    alpha, beta = {"alpha": list(ALPHAS)}, {"beta": list(BETAS[1:])}
    variants = ({"bias": _ANY_C, **scalars} for scalars in (alpha, beta, alpha | beta))
    vary = axes_before("bias", "c", "c.offset", "c.stack")
    check_drawn(case, exact, *variants, vary=vary, seconds=0.4)


@requirement("gemm.epilogue.beta-zero", sizes="any")
def test_beta_zero(case: Case) -> None:
    """With beta = 0, NaN in C does not reach the result."""
    check_drawn(
        case, exact, {"bias": _ANY_C, "beta": 0.0}, vary=axes_before("row scales"), seconds=0.2
    )


@requirement("gemm.epilogue.scales", dtypes=FP8, sizes="any")
def test_scales(case: Case) -> None:
    """The scales of fp8 inputs apply, one for each tensor or one for each row and column."""
    variants = ({"row scales": False}, {"row scales": True})
    check_drawn(case, exact, *variants, vary=axes_before("row scales"))


@requirement("gemm.epilogue.result-scale", dtypes=FP8)
def test_result_scale(case: Case) -> None:
    """The scale of an fp8 result applies. Some libraries multiply by it and some divide."""
    narrow = [dtype.is_fp8 for dtype in case.dtype.outputs].index(True)
    variant = {"out_dtype": narrow, "result scale": True}
    check_drawn(case, _scaled_either_way, variant, sizes=sizes.aligned, seconds=0.05)


def _scaled_either_way(case: Case, problem: Problem, rng: Generator) -> None:
    values = whole_numbers(case, problem, rng)
    values["scale_out"] = rng.choice([0.5, 2.0], ())
    staged = Staged(case.device, problem, values)
    got = staged.run(case.kernel)
    multiplied, unscaled, divided = (
        problem.reference({**staged.values, "scale_out": values["scale_out"] ** power})
        for power in (1, 0, -1)
    )
    if (widen(got) != divided).any():
        ignored = (widen(got) == unscaled).all()
        with during("the result scale had no effect" if ignored else "with a result scale"):
            assert_equal(got, multiplied)


@requirement("gemm.output.dtype", dtypes=(DType.F16, DType.BF16, *FP8), sizes="any")
def test_output_dtype(case: Case) -> None:
    """Results in another type than the usual one are right."""
    variants = ({"out_dtype": index} for index in range(1, len(case.dtype.outputs)))
    check_drawn(case, exact, *variants, vary=axes_before("out_dtype"), seconds=0.25)


@requirement(
    "gemm.output.strided",
    sizes="any",
    subject=(lambda p: not p.out.is_dense or p.out.offset, "output that is strided or misaligned"),
)
def test_output_strides(case: Case) -> None:
    """A transposed, padded, stepped or misaligned output is filled, and its gaps are left alone."""
    choices: list[Recipe] = [
        {"out": COLUMN},
        {"out": list(PADDED)},
        {"out": list(STEPPED)},
        {"out.offset": list(OFFSETS)},
        {"out.stack": list(STACKS), "batch": list(BATCHES)},
    ]
    variants = ({"allocate": False, **choice} for choice in choices)
    check_drawn(case, exact, *variants, vary=axes_before("inplace"), seconds=0.4)


@requirement("gemm.output.inplace", sizes="any")
def test_in_place(case: Case) -> None:
    """Accumulating into C itself is right."""
    variant = {"bias": "full", "inplace": True}
    check_drawn(case, exact, variant, vary=axes_before("inplace"), seconds=0.25)


@requirement("gemm.call.matmul", sizes="any")
def test_matmul(case: Case) -> None:
    """matmul is right, whichever routine it hands matrices, batches and vectors to."""
    _needs_forms(case)
    vary = axes_before("inplace")
    check_drawn(case, exact, {"call": "matmul", "bias": None}, vary=vary, seconds=0.2)
    check_drawn(case, exact, {"call": "vector", "bias": None}, sizes=sizes.vectors, vary=vary)


@requirement("gemm.call.linear", sizes="any")
def test_linear(case: Case) -> None:
    """linear is right in all ranks of its input, weight and bias, and without a bias."""
    _needs_forms(case)
    variants = ({"call": "linear", "b": COLUMN}, {"call": "linear"})
    check_drawn(case, exact, *variants, vary=axes_before("row scales"), seconds=0.2)
    ranks = [
        {"call": "linear of vectors", "b": COLUMN, "bias": bias, "batch": (batch, ())}
        for batch in ((), (3,), (2, 3))
        for bias in (None, "row", "scalar")
    ]
    for size in ((3, 7, 5), (1, 7, 5), (3, 1, 5), (1, 1, 5)) * (not case.settings.shapes):
        with suppress(Unsupported):
            check_drawn(case, exact, *ranks, sizes=[size] * len(ranks))


def _needs_forms(case: Case) -> None:
    if not case.kernel.has_forms:
        raise Unsupported("the kernel has a single entry point")


def _has_options(problem: Problem) -> bool:
    return bool(problem.batch or problem.c) or any(x.traits() for x in problem.layouts.values())


_OPTIONS = (_has_options, "layout, batch or epilogue beyond a plain product")


@requirement("gemm.combined", sizes="any", subject=_OPTIONS)
def test_combined(case: Case) -> None:
    """Sizes, layouts, alignments, batches, epilogues, outputs and calls are right together."""
    check_drawn(case, exact, vary=AXES, seconds=0.7)
    for kind in (sizes.deep, sizes.long):
        check_drawn(case, exact, sizes=kind, vary=AXES, seconds=0.15)
    check_drawn(case, exact, sizes=case.random.sample(sizes.large(case.random)[:10], 3), vary=AXES)
