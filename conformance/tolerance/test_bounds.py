"""Real-valued products stay within the bounds derived from the declared arithmetic."""

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.judge.checking import stage
from xconform.conformance.engine.judge.real import assert_within
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.space.axes import ValueKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import during
from xconform.conformance.tolerance.readings import LARGE, require_reading
from xconform.kernels import DType, Problem
from xconform.kernels.dtypes import FLOATS, bits, widen
from xconform.kernels.operations import Fused
from xconform.kernels.operations.dense import (
    BIASES,
)

_HALVES = (DType.F16, DType.BF16)


def _long_sums(case: Case, least: int) -> tuple[str, ...]:
    return () if case.given_sizes else (f"K >= {least}",)


@requirement("tolerance.bound.random", dtypes=FLOATS, sizes="filled", kernels="all")
def test_random(case: Case) -> None:
    """On normally distributed inputs every element is within the bound, on every path."""
    case.search({"values": ValueKind.NORMAL}, shares=9)
    large = ({"values": ValueKind.NORMAL, "sizes": sizes} for sizes in LARGE)
    case.search(*large, shares=2, optional=True)


@in_each_family("tolerance.bound.{}", sizes="filled")
def test_family(case: Case) -> None:
    """{} are within the bound on real values, with arbitrary scales."""
    kinds = [*[ValueKind.NORMAL] * 2, *[ValueKind.MIXED_SCALES] * 5]
    kinds += [ValueKind.SAME_SIGN, ValueKind.OUTLIERS]
    case.search(*({"values": kind} for kind in kinds), shares=12)


@requirement("tolerance.bound.scalars", dtypes=FLOATS, sizes="filled")
def test_scalars(case: Case) -> None:
    """alpha and beta keep the precision of the accumulator, not that of the inputs."""
    with_c = {"values": ValueKind.NORMAL, "bias": list(BIASES)}
    case.search({**with_c, "alpha": [1 / 3, -0.7, 1.001], "beta": [1 / 7, -1.3, 0.999]})
    if case.kernel.arithmetic(case.dtype).exponent_bits >= 8:  # else the result would underflow
        tiny = ({**with_c, "alpha": x, "beta": y} for x, y in ((3e-9, 1.0), (1.0, 3e-9)))
        case.search(*tiny, shares=0.3)


@requirement("tolerance.bound.same-sign", dtypes=FLOATS, sizes="filled")
def test_same_sign(case: Case) -> None:
    """Long sums of positive terms, in which nothing cancels, are within the bound."""
    case.search({"values": ValueKind.SAME_SIGN, "sizes": _long_sums(case, 256)}, shares=2)
    case.search({"values": ValueKind.SAME_SIGN}, shares=0.5)


@requirement("tolerance.bound.correlated", dtypes=FLOATS, sizes="filled")
def test_correlated(case: Case) -> None:
    """Sums of equal terms, whose rounding errors line up, are within the worst-case bound."""
    case.search({"values": ValueKind.CONSTANT, "sizes": _long_sums(case, 256)})


@requirement(
    "tolerance.bound.mixed-scales",
    dtypes=FLOATS,
    sizes="filled",
    must_include=(lambda p: p.out.size > 1, "output with rows or columns beside it"),
)
def test_mixed_scales(case: Case) -> None:
    """Small rows, columns and elements beside large ones keep their own precision."""
    case.search({"values": ValueKind.MIXED_SCALES}, shares=20)
    case.search({"values": ValueKind.OUTLIERS}, shares=2)


@requirement("tolerance.normwise", dtypes=FLOATS, sizes="filled")
def test_normwise(case: Case) -> None:
    """The L2 error of each row is within the bound for typical errors, which is far tighter.

    That also bounds the angle between each row and the right one.
    """
    for least in (16, 1024):
        sizes = () if case.given_sizes else ("M >= 9", "N >= 128", f"K >= {least}")
        case.search({"values": ValueKind.NORMWISE, "sizes": sizes}, optional=least > 16)


@requirement("tolerance.rounded", dtypes=_HALVES, sizes="filled")
def test_rounded(case: Case) -> None:
    """Nearly every element is the correctly rounded one, which half-precision sums would spoil."""
    _rounded(case)


@requirement("tolerance.rounded.fused", operation=Fused, dtypes=_HALVES, sizes="filled")
def test_rounded_fused(case: Case) -> None:
    """With a fused activation too, nearly every element is the correctly rounded one."""
    _rounded(case)


def _rounded(case: Case) -> None:
    sizes = () if case.given_sizes else ("N >= 64", "K >= 64")
    few_rows = {"values": ValueKind.ROUNDED, "sizes": (*sizes, "M >= 2", "M <= 8")}
    case.search({"values": ValueKind.ROUNDED, "sizes": sizes}, shares=2.5)
    case.search(few_rows, shares=1, optional=True)


@requirement("tolerance.repeatable", dtypes=FLOATS)
def test_repeatable(case: Case) -> None:
    """A product stays within the bound when it is run again, and with fewer rows.

    Whether its bits stay the same, and whether alpha = 0 hides a NaN, are reported as facts.
    """
    for size in ((32, 64, 4096), (256, 128, 256)):
        product = case.fit.takes({"size": case.fit.snap(size)})
        if product and case.pace.seconds(product) < case.planner().dearest:
            case.attempt(product, _again)
    if product := case.fit.takes(
        {"size": case.fit.snap((32, 32, 32)), "bias": "full", "alpha": 0.0}
    ):
        staged = stage(case.subject, Line(product))[0]
        staged.fill({"a": np.full(product.a.shape, np.nan)})
        case.measurements["alpha = 0 hides NaN"] = not np.isnan(
            widen(staged.run(case.kernel))
        ).any()
    require_reading(
        case, "batch invariant", "the kernel takes none of its products with fewer rows"
    )


def _again(case: Case, problem: Problem, rng: Generator) -> None:
    line = Line(problem, values=ValueKind.NORMAL, data=int(rng.integers(10_000)))
    (staged, expected), runs = stage(case.subject, line), []
    for turn in range(3):
        staged.fill({})
        with during(f"in run {turn + 1}"):
            expected.verify(got := staged.run(case.kernel))
        runs.append(bits(got))
    case.subject.record_least("same bits each run", all(np.array_equal(runs[0], x) for x in runs))
    sizes = ((m, problem.n, problem.k) for m in range(1, problem.m))
    if not (fewer := next(filter(None, (case.fit.takes({"size": x}) for x in sizes)), None)):
        return
    part = Staged(case.device, fewer, {**staged.values, "a": staged.values["a"][: fewer.m]})
    with case.ledger.about(fewer, f"with only {fewer.m} of the rows"):
        got = part.run(case.kernel)
        assert_within(got, expected.right[: fewer.m], np.asarray(expected.allowed)[: fewer.m])
        case.subject.record_least("batch invariant", np.array_equal(bits(got), runs[0][: fewer.m]))
