"""Exact checks: on small whole numbers every order of summation gives the same bits."""

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.mismatch import assert_equal
from xconform.conformance.engine.staging import Staged
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Product


def exact(case: Case, problem: Product, rng: Generator) -> None:
    """Check every element of `problem` on whole numbers, with no tolerance."""
    assert_right(case, Staged(case.device, problem, whole_numbers(case, problem, rng)))


def assert_right(case: Case, staged: Staged) -> None:
    """Run what is staged, whose sums must need no rounding, in the kernel or in f32."""
    assert_equal(staged.run(case.kernel), staged.expected(np.float32))


def whole_numbers(case: Case, problem: Product, rng: Generator) -> dict[str, Array]:
    return problem.whole_numbers(rng, case.fit.arithmetic)
