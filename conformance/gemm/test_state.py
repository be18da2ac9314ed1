"""What one call leaves behind for the next."""

from dataclasses import replace
from itertools import product

from numpy.random import Generator

from xconform.conformance.engine import sizes
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import SLOWEST_LISTED_SECONDS, check_drawn, effort
from xconform.conformance.engine.exact import (
    assert_exact,
    assert_result,
    assert_right,
    whole_numbers,
)
from xconform.conformance.engine.pacing import cost
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.staging import Staged
from xconform.conformance.engine.verdicts import Unsupported, during
from xconform.kernels import Problem
from xconform.kernels.arrangement import COLUMN, ROW
from xconform.kernels.numbers import nonzero
from xconform.kernels.operation import Product, Recipe
from xconform.kernels.operations.dense import AXES

_ALIKE = 9  # calls in a row, whose results may come from a ring of buffers
_CALLS = 10 + _ALIKE  # in a sequence


@requirement("gemm.state.buffers", sizes="filled")
def test_reused_buffers(case: Case) -> None:
    """The same buffers with new contents give the new result."""
    check_drawn(case, _refilled, sizes=sizes.filled, vary=AXES, seconds=0.08)
    check_drawn(case, _refilled, sizes=sizes.skinny(576))  # where a packed weight is worth keeping


@in_each_family("gemm.state.{}", spare=True)
def test_family(case: Case) -> None:
    """{} are right when their buffers get new contents, and when calls are queued back to back."""
    check_drawn(case, _refilled, sizes=sizes.filled, seconds=0.05)
    check_drawn(case, _refilled, sizes=[(1, 264, 512), (8, 256, 512)], vary={})
    for size in (sizes.PLAIN_SIZE, (1, 48, 128)):
        if problem := case.fit.takes({"size": case.fit.snap(size)}):
            case.attempt(problem, _neighbours)


def _refilled(case: Case, problem: Product, rng: Generator) -> None:
    values = whole_numbers(case, problem, rng)
    staged = Staged(case.device, problem, values)
    assert_right(case, staged)
    for name in ("a", "b") if isinstance(problem, Problem) else ():
        # One element only: a cache may be keyed on a sample of the contents.
        flat, place = values[name].flat, rng.integers(values[name].size)
        flat[place] = -flat[place]
        staged.fill(values)
        with during(f"after an element of {name.upper()} was given new contents"):
            assert_right(case, staged)
    staged.fill(whole_numbers(case, problem, rng))
    with during("after all inputs were given new contents"):
        assert_right(case, staged)


@requirement("gemm.state.sequence")
def test_sequence(case: Case) -> None:
    """Calls that are queued back to back leave each other's results alone.

    They differ in one size or one layout, which finds a cache whose key leaves that out.
    """
    for _ in range(max(round(3 * effort(case)), 1)):
        case.attempt(case.fit.plain(*(side + 16 for side in sizes.small(case.random))), _neighbours)
    for size in ((1, 48, 64), (48, 1, 64), (8, 16, 2048)):
        problem = case.fit.takes({"size": case.fit.snap(size)})
        if problem and _CALLS * case.pace.launch < SLOWEST_LISTED_SECONDS * effort(case):
            case.attempt(problem, _neighbours)


def _neighbours(case: Case, problem: Product, rng: Generator) -> None:
    m, n, k = size = problem.m, problem.n, problem.k
    recipes: list[Recipe] = [
        *(
            {"size": case.fit.snap(s)}
            for s in (size, size, (m, n, 2 * k), (m, 2 * n, k), (n, m, k))
        ),
        *({"size": size, name: order} for name in "ab" for order in (COLUMN, ROW)),
        {"size": size, "bias": "row"},
        *[{"size": size, "allocate": True}] * _ALIKE,
    ]
    problems = filter(None, map(case.fit.takes, recipes))
    queue = [Staged(case.device, one, whole_numbers(case, one, rng)) for one in problems]
    for staged in queue:
        staged.launch(case.kernel)
    case.device.synchronize()
    for number, staged in enumerate(queue, 1):
        with case.judge.about(
            staged.problem, f"in call {number} of {len(queue)} ({staged.problem})"
        ):
            assert_result(case.fit.arithmetic, staged, staged.result())


@requirement("gemm.state.repeats")
def test_repeats(case: Case) -> None:
    """One product, run again and again among other allocations, is right every time."""
    check_drawn(case, _repeated, sizes=[(33, 40, 72), (67, 72, 131), (128, 128, 256)], shrink=False)


def _repeated(case: Case, problem: Problem, rng: Generator) -> None:
    values = whole_numbers(case, problem, rng)
    staged = Staged(case.device, problem, values)
    expected, churn = staged.expected(), [None] * 4
    for turn in range(
        max(round(0.1 * effort(case) / cost(case.kernel.pace(case.dtype), problem)), 2)
    ):
        churn[turn % 4] = case.device.allocate(problem.dtype, int(rng.integers(1, 100_000)))
        staged.fill({})
        with during(f"in run {turn + 1}"):
            assert_exact(case.fit.arithmetic, staged.run(case.kernel), expected)


@requirement("gemm.state.shared-input")
def test_shared_input(case: Case) -> None:
    """Inputs may be the same memory, as in A @ A, A @ A.T and A + A @ B."""
    extras: list[Recipe] = [{}, {"batch": ((2,), (2,))}, {"bias": "full"}]
    for side in (24, 65, 128):
        side = max(case.fit.snap((side, side, side)))
        for order, extra in product((ROW, COLUMN), extras[: 3 if side < 100 else 1]):
            if problem := case.fit.takes({"size": (side, side, side), "b": order, **extra}):
                case.attempt(problem, _squared)
    if not case.problems:
        raise Unsupported("the kernel takes no small square product")


def _squared(case: Case, problem: Problem, rng: Generator) -> None:
    values = whole_numbers(case, problem, rng)
    # The diagonal of A @ A.T is a sum of squares: with C, keep it within bf16's 256.
    values["a"] = nonzero(rng, problem.a, 1, problem.dtype)
    values["a"][..., 255:] = 0
    if problem.c:
        values["c"] = values["a"].astype(problem.out_dtype.numpy)
    staged = Staged(case.device, problem, values)
    staged.call.b = replace(staged.call.a, strides=problem.b.strides)
    staged.held["b"] = values["a"] if problem.a == problem.b else values["a"].swapaxes(-1, -2)
    if problem.c == problem.a and problem.out_dtype is problem.dtype:
        staged.call.c = staged.call.a
    with during("with the inputs in the memory of A"):
        assert_right(case, staged)
