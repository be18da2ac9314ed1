"""With neutral values, every operation is the product of its two factors."""

from itertools import pairwise

import numpy as np
import pytest

from tests.engine.negated import Negated
from tests.gemm.test_picking import every_operation, held, random_problems, wide
from xconform.conformance.engine.judge.bounds import elementwise
from xconform.kernels import Arithmetic, DType, Problem
from xconform.kernels.operations import Backward, BlockScaled, Fused, Quantized


def numbers(factor, rng):
    """Any that the factor can hold."""
    if factor.integers:
        return rng.choice(factor.integers, factor.shape).astype(float)
    drawn = rng.standard_normal(factor.shape)
    if factor.dtype.is_complex:
        drawn = drawn + 1j * rng.standard_normal(factor.shape)
    return wide({"drawn": drawn.astype(factor.dtype.numpy)})["drawn"]


def product(left, right, segments):
    """`left @ right`. With groups, each is a whole product in which the others' lines are zero."""
    if not segments:
        return left @ right
    length = right.shape[-1] if segments.along == "columns" else left.shape[-1]
    length = left.shape[-2] if segments.along == "rows" else length
    lines = np.arange(length)
    own = np.array(
        [(start <= lines) & (lines < end) for start, end in pairwise((0, *segments.ends))]
    )
    if segments.along == "depth":
        return (left * own[:, None, :]) @ right
    return ((left @ right) * (own[:, :, None] if segments.along == "rows" else own[:, None])).sum(0)


def multiplier(problem):
    """The number whose size is the gain."""
    alpha = getattr(getattr(problem, "forward", problem), "alpha", 1)
    if "out" in getattr(problem, "conjugated", ()):
        return np.conj(alpha)
    return -1 if isinstance(problem, Negated) else alpha


@every_operation
def test_the_reference_of_neutral_values_is_the_product_of_the_factors(operation):
    rng = np.random.default_rng(0)
    problems = [problem for problem in random_problems(operation, 220) if problem.factors]
    assert len(problems) > 25
    for problem in problems:
        factors = problem.factors
        left, right = numbers(factors.left, rng), numbers(factors.right, rng)
        values = problem.neutral_values(left, right)
        inputs = {name: x.shape for name, x in problem.layouts.items() if name != "out"}
        assert {name: x.shape for name, x in values.items()} == inputs, problem
        assert factors.gain == abs(multiplier(problem))
        for one in (factors.left, factors.right):
            assert all(-len(inputs[one.name]) <= axis < 0 for axis in one.summed)
        expected = multiplier(problem) * product(left, right, factors.segments)
        if factors.rectified:
            expected = np.maximum(expected, 0)
        got = problem.reference(wide(held(problem, values)))
        np.testing.assert_allclose(
            got, expected.reshape(problem.out.shape), 1e-9, 1e-9, err_msg=str(problem)
        )


def test_a_batch_that_a_gradient_sums_over_is_part_of_the_depth():
    recipe = {"size": (5, 7, 11), "gradient": "b", "batch": ((2, 3), (2, 1)), "autocast": True}
    left, right, *_ = Backward.build(DType.BF16, recipe).factors
    assert left == ("a", (2, 11, 15), DType.BF16, (-3, -2), None)
    assert right == ("grad", (2, 15, 7), DType.BF16, (-3, -2), None)


@pytest.mark.parametrize(
    ("operation", "dtype", "recipe"),
    [
        (Backward, DType.F32, {"gradient": "c"}),
        (Fused, DType.F32, {"activation": "gelu"}),
        (Fused, DType.F32, {"used twice": True}),
        (BlockScaled, DType.NVFP4, {}),
        (BlockScaled, DType.MXFP8, {"b format": 2}),
    ],
)
def test_what_is_no_plain_product_has_no_factors(operation, dtype, recipe):
    problem = operation.build(dtype, {"size": (4, 4, 32), **recipe})
    assert problem.factors is None
    with pytest.raises(ValueError, match="not a plain product"):
        problem.neutral_values(1, 1)


@pytest.mark.parametrize(
    ("operation", "dtype", "greatest"),
    [(Quantized, DType.W4A16, 7), (Quantized, DType.W8A16, 127), (Problem, DType.I8, 127)],
)
def test_integers_refuse_what_they_cannot_hold(operation, dtype, greatest):
    problem = operation.build(dtype, {"size": (4, 4, 32)})
    values = wide(held(problem, problem.neutral_values(1, greatest)))
    assert (problem.reference(values) == 32 * greatest).all()
    for number in (greatest + 1, -greatest - 2, 0.5, np.nan):
        with pytest.raises(ValueError, match=f"whole numbers from {-greatest - 1} to {greatest}"):
            problem.neutral_values(1, number)


def test_a_new_operation_has_a_bound_that_holds_and_can_fail():
    problem, arithmetic = (
        Negated.build(DType.F32, {"size": (9, 8, 70)}),
        Arithmetic.standard(DType.F32),
    )
    values = held(problem, problem.real_numbers(np.random.default_rng(0), arithmetic))
    x, w = wide(values).values()
    np.testing.assert_allclose(problem.magnitude(wide(values)), abs(x) @ abs(w))
    bound = elementwise(problem, arithmetic, wide(values))
    assert (abs(-(values["x"] @ values["w"]) - bound.expected) <= bound.total).all()
    assert (abs(-(x[:, 1:] @ w[1:]) - bound.expected) > bound.total).mean() > 0.9
