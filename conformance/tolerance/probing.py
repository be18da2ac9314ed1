"""What the probes share."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.staging import Staged
from xconform.conformance.engine.verdicts import Unsupported
from xconform.kernels import DType, Problem
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Values


def run(case: Case, problem: Problem, values: Values) -> tuple[Array, Array]:
    """What the kernel gives and what is right, with C zero and scales of 1 unless given."""
    neutral = {name: np.array(float(name != "c")) for name in problem.layouts if name != "out"}
    staged = Staged(case.device, problem, {**neutral, **values})
    return staged.run(case.kernel), staged.expected()


def signs(case: Case, rng: Generator, shape: tuple[int, ...]) -> Array:
    """All positive for a kernel without `exact_sums`, which is exact only then."""
    return rng.integers(not case.fit.arithmetic.exact_sums, 2, shape) * 2.0 - 1


def selector(problem: Problem, name: str, rng: Generator) -> Array:
    """An operand with a single 1 along K for each output, which passes the other's elements on."""
    shape, along = list(problem.layouts[name].shape), -1 if name == "a" else -2
    ones = np.zeros(shape)
    shape[along] = 1
    np.put_along_axis(ones, rng.integers(problem.k, size=shape), 1.0, along)
    return ones


def unsupported_unless(case: Case, exercised: Callable[[], object], reason: str) -> None:
    """Check the drawn problems. They make no pass unless they `exercised` the requirement."""
    case.finish()
    if not (case.failures or exercised()):
        raise Unsupported(reason)


def short_of(case: Case, field: str, kept: int, what: str) -> str:
    """Says that fewer bits were kept than declared, and what to do about it."""
    declared = getattr(case.kernel.arithmetic(case.dtype), field)
    text = f"only {kept} bits {what} are kept, and {declared} are declared"
    if (case.dtype, field, kept) == (DType.F32, "input_bits", 11):
        text += ': that is tf32. Turn it off (in Triton, tl.dot(a, b, input_precision="ieee"))'
        if case.kernel.origin == "user":
            text += ', or declare it: @xconform.kernels.declare(arithmetic={"f32": "tf32"})'
    return text
