"""Checks real-valued products against the derived bounds, and measures how much they use."""

from collections.abc import Callable
from math import sqrt

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.mismatch import first_of, where_wrong
from xconform.conformance.engine.staging import Staged
from xconform.conformance.engine.verdicts import Failure
from xconform.conformance.tolerance.bounds import Bound, elementwise
from xconform.kernels import Layout, Problem
from xconform.kernels.dtypes import Array, widen
from xconform.kernels.operation import OUTPUT

Distribution = Callable[[Generator, Layout], Array]


def normal(rng: Generator, layout: Layout) -> Array:
    return layout.shaped(rng.standard_normal(layout.size))


def positive(rng: Generator, layout: Layout) -> Array:
    return rng.random(layout.shape)


def stage(case: Case, problem: Problem, rng: Generator, draw: Distribution = normal) -> Staged:
    """`problem` on real values, with its inputs and sums clear of the ends of the range."""
    values = {}
    for name, (layout, dtype, along, *_) in problem.operands.items():
        if name.startswith("scale"):
            values[name] = rng.uniform(0.3, 1.7, layout.shape)
        elif name != OUTPUT:
            value = draw(rng, layout)
            if along == "mk" and problem.k > 1024 and not dtype.is_fp8:
                value /= sqrt(problem.k / 1024)
            least = max(dtype.smallest_normal, 2.0**-14)
            values[name] = np.copysign(np.maximum(np.abs(value), least), value)
    return Staged(case.device, problem, values)


def assert_within(case: Case, staged: Staged, got: Array, correlated: bool = False) -> Bound:
    """Every element of `got` is within the bound for the arithmetic that the kernel declares."""
    problem = staged.problem
    correlated |= any(
        x.layout.overlaps for name, x in problem.operands.items() if x.along or name == "grad"
    )
    bound = elementwise(problem, case.kernel.arithmetic(case.dtype), staged.values, correlated)
    miss = np.nan_to_num(np.abs(widen(got) - bound.expected), nan=np.inf, posinf=np.inf)
    if (wrong := miss > bound.total).any():
        worst = first_of(miss / bound.total)
        raise Failure(
            f"{where_wrong(got, wrong)}\n"
            f"out{list(worst)} = {widen(got)[worst]:.9g}, expected {bound.expected[worst]:.9g} "
            f"within {bound.total[worst]:.2g}: "
            f"{miss[worst] / bound.total[worst]:.3g} times the bound",
            bound.expected,
            bound.total,
        )
    case.record_most("share of bound", share_used(miss, bound))
    return bound


def share_used(miss: Array, bound: Bound) -> float:
    """The largest share of the bound that an element uses, net of its last rounding."""
    share = (miss - bound.rounding) / np.maximum(bound.error, np.finfo(float).tiny)
    return figure(share.max(initial=0))


def relative_l2(got: Array, expected: Array) -> float:
    return figure(np.linalg.norm(widen(got) - expected) / np.linalg.norm(expected))


def worst_row_cosine(got: Array, expected: Array) -> float:
    wide = widen(got)
    lengths = np.linalg.norm(wide, axis=-1) * np.linalg.norm(expected, axis=-1)
    return round(float(((wide * expected).sum(-1) / lengths).min()), 12)


def figure(value: float | np.floating) -> float:
    """To three digits, which keeps results files small."""
    return float(f"{value:.3g}")
