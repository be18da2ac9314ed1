"""The ends of each type's range."""

from math import log2

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case, Check
from xconform.conformance.engine.drawing import check_drawn
from xconform.conformance.engine.mismatch import assert_equal
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.sizes import skinny
from xconform.conformance.engine.verdicts import Failure, Unsupported, during
from xconform.conformance.tolerance.probing import run, selector, signs
from xconform.kernels import DType, Problem
from xconform.kernels.dtypes import FLOATS, widen

_SIZES = [(8, 8, 8), (33, 40, 72), (256, 256, 256), (24, 16, 4100), (520, 512, 136), *skinny(256)]


@requirement("tolerance.range.inputs", dtypes=FLOATS)
def test_inputs(case: Case) -> None:
    """Inputs keep their value from the smallest to the largest exponent that is declared."""
    _plain_and_with_c(case, _input_range)


def _plain_and_with_c(case: Case, check: Check) -> None:
    """An epilogue has conversions of its own."""
    check_drawn(case, check, sizes=_SIZES)
    for bias in ("row", "full"):
        check_drawn(case, check, {"bias": bias}, sizes=[(33, 48, 80), (1, 264, 256)])


def _input_range(case: Case, problem: Problem, rng: Generator) -> None:
    """Each k has its own exponent, and the opposite one in the other operand."""
    reach = 2 ** (case.kernel.arithmetic(case.dtype).exponent_bits - 1) - 2
    exponents = rng.permutation(
        np.resize([reach, -reach, *rng.integers(-reach, reach, 6)], problem.k)
    )
    for name, other in ("ab", "ba"):
        values = {
            name: signs(case, rng, problem.layouts[name].shape) * 1.5,
            other: selector(problem, other, rng),
        }
        values["a"] *= 2.0**exponents
        values["b"] *= 2.0 ** -exponents[:, None]
        with during(f"with inputs from 2^-{reach} to 2^{reach}"):
            assert_equal(*run(case, problem, values))
    if problem.c:
        reach = 2 ** (problem.out_dtype.exponent_bits - 1) - 2 if problem.dtype.is_fp8 else reach
        exponents = np.resize([reach, -reach, *rng.integers(-reach, reach, 6)], problem.c.shape)
        zeros = {name: np.zeros(()) for name in "ab"}
        with during(f"with C from 2^-{reach} to 2^{reach}"):
            c = signs(case, rng, problem.c.shape) * 1.5 * 2.0**exponents
            assert_equal(*run(case, problem, {**zeros, "c": c}))


@requirement("tolerance.range.results", dtypes=FLOATS)
def test_results(case: Case) -> None:
    """Results keep their value over the whole range, whatever the partial sums; past it is Inf."""
    _plain_and_with_c(case, _result_range)


def _result_range(case: Case, problem: Problem, rng: Generator) -> None:
    declared, out = case.kernel.arithmetic(case.dtype), problem.out_dtype
    reach = 2 ** (declared.exponent_bits - 1) - 2
    a, b = np.zeros(problem.a.shape), np.zeros(problem.b.shape)
    first, second = np.sort(rng.permutation(problem.k)[:2])[[0, -1]]
    lowest = int(log2(out.smallest_normal)) // 2
    highest = int(log2(out.largest)) // 2 + 2 * declared.nonfinite
    # The range of fp8 is too narrow, so its scales carry the results to each end in turn.
    shifts = {min(lowest + reach, 0), max(highest - reach, 0)}
    if shifts != {0} and not problem.scale_a:
        raise Unsupported(
            "the declared range of the inputs does not reach the ends of the output's"
        )
    for shift in sorted(shifts):
        low, high = max(-reach, lowest - shift), min(reach, highest - shift)
        ends = [low, high, high - 1, high - 2, *rng.integers(low, high, 4)]
        a[:, first] = signs(case, rng, (problem.m,)) * 2.0 ** np.resize(ends, problem.m)
        b[first] = 1.5 * 2.0 ** rng.permutation(np.resize(ends, problem.n))
        scales = dict.fromkeys(("scale_a", "scale_b") if shift else (), np.array(2.0**shift))
        got, expected = run(case, problem, {"a": a, "b": b, **scales})
        with during("with results at the ends of the range"), np.errstate(over="ignore"):
            assert_equal(got, widen(expected.astype(out.numpy)))
    if out is DType.F16 and declared.full_partials and first != second:
        a[:, first], a[:, second], b[first], b[second] = 512, -448, 256, 256
        with during("with partial sums past the output's range and a result within it"):
            assert_equal(*run(case, problem, {"a": a, "b": b}))


@requirement("tolerance.range.subnormals", dtypes=FLOATS)
def test_subnormals(case: Case) -> None:
    """Subnormal inputs and results are kept, or else declared to be flushed and flushed to zero."""
    check_drawn(case, _subnormals, sizes=_SIZES)


def _subnormals(case: Case, problem: Problem, rng: Generator) -> None:
    declared, dtype, out = case.kernel.arithmetic(case.dtype), problem.dtype, problem.out_dtype
    if declared.exponent_bits < dtype.exponent_bits:
        raise Unsupported("the kernel declares a narrower range than its type's")
    # Each is (what, size of one operand's elements, size of the other's).
    probes = [("inputs", dtype.smallest_normal / 4, 16.0)]
    if out.smallest_normal == dtype.smallest_normal:
        probes.append(("results", dtype.smallest_normal * 4, 1 / 16))
    for what, size, factor in probes:
        for name, other in ("ab", "ba"):
            shape = problem.layouts[name].shape
            small = signs(case, rng, shape) * rng.integers(1, 4, shape) * size
            got, expected = run(
                case, problem, {name: small, other: selector(problem, other, rng) * factor}
            )
            flushed = widen(got) == 0
            case.record_least(f"keeps subnormal {what}", not flushed.any())
            with during(f"with subnormal {what}"):
                assert_equal(got, expected if declared.subnormals else expected * ~flushed)


@requirement("tolerance.declaration")
def test_declaration(case: Case) -> None:
    """The declared arithmetic is no weaker than the floor of its dtype."""
    if shortfalls := case.kernel.arithmetic(case.dtype).below_floor(case.dtype):
        raise Failure("; ".join(shortfalls))
