"""Real-valued products stay within the bounds derived from the declared arithmetic."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine import sizes
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import check_drawn
from xconform.conformance.engine.mismatch import first_of
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.staging import Staged
from xconform.conformance.engine.verdicts import Failure, Unsupported, during
from xconform.conformance.tolerance import accuracy
from xconform.conformance.tolerance.accuracy import assert_within, figure, stage
from xconform.conformance.tolerance.bounds import Precision, typical
from xconform.conformance.tolerance.comparing import Epilogue, Tally
from xconform.conformance.tolerance.paths import every_path, on_every_path
from xconform.conformance.tolerance.probing import unsupported_unless
from xconform.conformance.tolerance.sums import Sums
from xconform.kernels import DType, Layout, Problem
from xconform.kernels.dtypes import FLOATS, Array, bits, widen
from xconform.kernels.operation import OUTPUT, Product, Size
from xconform.kernels.operations.dense import BIASES
from xconform.kernels.operations.fused import FUNCTIONS, Fused, gelu

_DEPTHS: list[Size] = [(32, 64, 4**power) for power in range(2, 8)]
_LONG = 256
_LONG_SUMS = [(64, 64, 64), (40, 128, 1024), (4, 1024, 4096), (1, 512, 4096), (16, 16, 16384)]
_LONG_SIDES = [(2056, 32, 32), (16, 2056, 32), (16, 32, 4096)]  # a gradient sums over M or N


@requirement("tolerance.bound.random", dtypes=FLOATS, sizes="filled", kernels="all")
def test_random(case: Case) -> None:
    """On normally distributed inputs every element is within the bound, on every path."""
    on_every_path(case, _normal)


def _normal(case: Case, problem: Problem, rng: Generator) -> None:
    staged = stage(case, problem, rng)
    assert_within(case, staged, staged.run(case.kernel))


@in_each_family("tolerance.bound.{}", sizes="filled")
def test_family(case: Case) -> None:
    """{} are within the bound on real values, with arbitrary scales."""
    if case.dtype.is_integer:
        raise Unsupported("whole numbers have no bound")
    check_drawn(case, _real, sizes=sizes.filled, seconds=0.15)
    check_drawn(case, _real, sizes=[(64, 64, 64), (1, 256, 1024), (16, 128, 512), (256, 256, 256)])
    for form in case.fit.operation.forms():
        check_drawn(case, _real, form, sizes=[(256, 64, 256), *_LONG_SIDES], vary={})


def _real(case: Case, problem: Product, rng: Generator) -> None:
    """The result is at times scaled far past either end of f16's range, where all types hold it."""
    arithmetic = case.fit.arithmetic
    values = problem.real_numbers(rng, arithmetic)
    carriers = next(x for x in (["grad"], ["scale_a"], ["a", "c"]) if x[0] in values)
    names = [name for name in carriers if name in values]
    roomy = all(problem.dtype_of(name).largest >= 2.0**127 for name in (*names, OUTPUT))
    if (
        roomy
        and arithmetic.keeps_activations
        and arithmetic.exponent_bits >= case.dtype.exponent_bits
    ):
        scale = 2.0 ** rng.choice([0, 20, -40])
        values |= {name: values[name] * scale for name in names}
    staged = Staged(case.device, problem, values)
    assert_within(case, staged, staged.run(case.kernel))


@requirement("tolerance.bound.scalars", dtypes=FLOATS, sizes="filled")
def test_scalars(case: Case) -> None:
    """alpha and beta keep the precision of the accumulator, not that of the inputs."""
    variant = {"bias": list(BIASES), "alpha": [1 / 3, -0.7, 1.001], "beta": [1 / 7, -1.3, 0.999]}
    vary = {**every_path(case), "call": ["blas"]}  # `linear` has neither alpha nor beta
    check_drawn(case, _normal, variant, sizes=sizes.filled, vary=vary)
    if case.kernel.arithmetic(case.dtype).exponent_bits >= 8:  # else the result would underflow
        tiny = ({"bias": list(BIASES), "call": "blas", name: 3e-9} for name in ("alpha", "beta"))
        check_drawn(case, _balanced, *tiny, sizes=sizes.filled, seconds=0.03)


def _balanced(case: Case, problem: Problem, rng: Generator) -> None:
    """C is scaled so that neither term hides the other, however far apart alpha and beta are."""
    staged = stage(case, problem, rng)
    if problem.c and problem.alpha and problem.beta:
        staged.fill({"c": staged.values["c"] * abs(problem.alpha / problem.beta)})
    assert_within(case, staged, staged.run(case.kernel))


@requirement("tolerance.bound.same-sign", dtypes=FLOATS)
def test_same_sign(case: Case) -> None:
    """Long sums of positive terms, in which nothing cancels, are within the bound."""
    check_drawn(case, _positive, sizes=_DEPTHS)
    _needs_long_sums(case)


def _needs_long_sums(case: Case) -> None:
    reason = f"no K of {_LONG} or more is within the kernel's limits and quick enough"
    unsupported_unless(case, lambda: any(problem.k >= _LONG for problem in case.problems), reason)


def _positive(case: Case, problem: Problem, rng: Generator) -> None:
    staged = stage(case, problem, rng, accuracy.positive)
    got = staged.run(case.kernel)
    bound = assert_within(case, staged, got)
    point = {
        "k": problem.k,
        "error": figure((np.abs(widen(got) - bound.expected) / bound.expected).max()),
        "bound": figure((bound.total / bound.expected).max()),
    }
    case.series.setdefault("error against K", []).append({**point})


@requirement("tolerance.bound.correlated", dtypes=FLOATS)
def test_correlated(case: Case) -> None:
    """Sums of equal terms, whose rounding errors line up, are within the worst-case bound."""
    check_drawn(case, _constant, sizes=_DEPTHS[:5])
    _needs_long_sums(case)


def _constant(case: Case, problem: Problem, rng: Generator) -> None:
    def along_k(rng: Generator, layout: Layout) -> Array:
        return np.full(layout.shape, rng.uniform(0.2, 1))

    staged = stage(case, problem, rng, along_k)
    assert_within(case, staged, staged.run(case.kernel), correlated=True)


@requirement("tolerance.bound.mixed-scales", dtypes=FLOATS, sizes="filled")
def test_mixed_scales(case: Case) -> None:
    """Small rows and columns beside large ones keep their own precision."""
    check_drawn(case, _mixed, sizes=sizes.small, seconds=0.08)
    reason = "a single output has no rows or columns beside it"
    unsupported_unless(case, lambda: any(problem.out.size > 1 for problem in case.problems), reason)


def _mixed(case: Case, problem: Problem, rng: Generator) -> None:
    exponent_bits = case.kernel.arithmetic(case.dtype).exponent_bits
    reach = 2 if min(exponent_bits, problem.out_dtype.exponent_bits) < 8 else 20

    def by_line(rng: Generator, layout: Layout) -> Array:
        shape = layout.shape
        rows, columns = (2.0 ** rng.integers(-reach, reach + 1, side) for side in shape)
        lines = rows[:, None] if shape == problem.a.shape else columns
        return np.asarray(rng.standard_normal(shape) * lines)

    staged = stage(case, problem, rng, by_line)
    assert_within(case, staged, staged.run(case.kernel), correlated=True)


@requirement("tolerance.normwise", dtypes=FLOATS)
def test_normwise(case: Case) -> None:
    """The L2 error of each row is within the bound for typical errors, which is far tighter.

    That also bounds the angle between each row and the right one.
    """
    check_drawn(
        case, _normwise, sizes=[(64, 128, 16), (128, 256, 256), (40, 128, 4096), (512, 512, 512)]
    )


def _normwise(case: Case, problem: Problem, rng: Generator) -> None:
    staged = stage(case, problem, rng)
    got = staged.run(case.kernel)
    bound = typical(problem, case.kernel.arithmetic(case.dtype), staged.values)
    miss, allowed, length = (
        np.linalg.norm(x, axis=-1)
        for x in (widen(got) - bound.expected, bound.total, bound.expected)
    )
    if not (miss <= allowed).all():
        row = first_of(np.nan_to_num(miss / allowed, nan=np.inf))
        raise Failure(
            f"row {row[0]} has a relative L2 error of {miss[row] / length[row]:.2g}, "
            f"expected at most {allowed[row] / length[row]:.2g}",
            bound.expected,
            bound.total,
        )
    case.record_most("relative L2", accuracy.relative_l2(got, bound.expected))
    case.record_least("worst-row cosine", accuracy.worst_row_cosine(got, bound.expected))


@requirement("tolerance.rounded", dtypes=(DType.F16, DType.BF16), sizes="filled")
def test_rounded(case: Case) -> None:
    """Nearly every element is the correctly rounded one, which half-precision sums would spoil."""
    check_drawn(case, _rounded, sizes=_LONG_SUMS, shrink=False)


@requirement(
    "tolerance.rounded.fused", operation=Fused, dtypes=(DType.F16, DType.BF16), sizes="filled"
)
def test_rounded_fused(case: Case) -> None:
    """With a fused activation too, nearly every element is the correctly rounded one."""
    check_drawn(case, _rounded, sizes=_LONG_SUMS, vary={}, shrink=False)


def _rounded(case: Case, problem: Problem, rng: Generator) -> None:
    staged, arithmetic, epilogue = stage(case, problem, rng), case.fit.arithmetic, Epilogue()
    got, values = staged.run(case.kernel), staged.values
    if isinstance(problem, Fused):  # each of whose steps may round, though ReLU does not
        activation = FUNCTIONS.get(problem.activation)
        addend, steps = values.get("c", 0.0), bool(problem.c) + (activation is gelu)
        epilogue = Epilogue(1.0, addend, activation, steps)
        arithmetic = replace(arithmetic, rounds_once=False)
    tally = Tally(Precision(problem.dtype, problem.out_dtype, problem.k, arithmetic))
    with np.errstate(all="ignore"):
        expected = tally.add(widen(got), Sums.of([(values["a"], values["b"])]), epilogue)[0]
    case.record_most("share not correctly rounded", figure(tally.off / max(tally.checked, 1)))
    if tally.is_imprecise:
        raise Failure(
            f"{tally.off / tally.checked:.0%} of {got.size} elements are not correctly rounded: "
            f"it has a half-precision accumulator, or rounds partial sums to {problem.out_dtype}",
            expected,
            2.0**-problem.out_dtype.bits * np.abs(expected)
            + 2.0**-24 * problem.k * np.abs(expected).mean(),
        )


@requirement("tolerance.repeatable", dtypes=FLOATS)
def test_repeatable(case: Case) -> None:
    """A product stays within the bound when it is run again, and with fewer rows.

    Whether its bits stay the same, and whether alpha = 0 hides a NaN, are reported as facts.
    """
    check_drawn(case, _again, sizes=[(32, 64, 4096), (256, 128, 256)])
    if case.fit.takes(
        recipe := {"size": case.fit.snap((32, 32, 32)), "bias": "full", "alpha": 0.0}
    ):
        staged = stage(case, case.fit.problem(recipe), case.rng)
        staged.fill({"a": np.full(staged.problem.a.shape, np.nan)})
        case.measurements["alpha = 0 hides NaN"] = not np.isnan(
            widen(staged.run(case.kernel))
        ).any()
    reason = "the kernel takes none of its products with fewer rows"
    unsupported_unless(case, lambda: "batch invariant" in case.measurements, reason)


def _again(case: Case, problem: Problem, rng: Generator) -> None:
    staged = stage(case, problem, rng)
    runs = []
    for turn in range(3):
        staged.fill({})
        with during(f"in run {turn + 1}"):
            assert_within(case, staged, got := staged.run(case.kernel))
        runs.append(bits(got))
    case.record_least("same bits each run", all(np.array_equal(runs[0], run) for run in runs))
    few = next(
        m for m in range(1, problem.m + 1) if case.fit.takes({"size": (m, problem.n, problem.k)})
    )
    if few == problem.m:
        return
    fewer = case.fit.problem({"size": (few, problem.n, problem.k)})
    part = Staged(case.device, fewer, {**staged.values, "a": staged.values["a"][:few]})
    with case.judge.about(fewer, f"with only {few} of the rows"):
        assert_within(case, part, got := part.run(case.kernel))
        case.record_least("batch invariant", np.array_equal(bits(got), runs[0][:few]))
