"""Values that take paths of their own."""

import numpy as np
from numpy.random import Generator

from xconform.conformance.engine import sizes
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import check_drawn
from xconform.conformance.engine.exact import assert_right, whole_numbers
from xconform.conformance.engine.mismatch import assert_equal
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.staging import Staged
from xconform.conformance.engine.verdicts import Unsupported
from xconform.kernels import DType, Problem
from xconform.kernels.dtypes import FLOATS
from xconform.kernels.operation import Product
from xconform.kernels.operations.dense import AXES, TRANSPOSES, axes

# Not alpha: whether alpha = 0 hides a NaN differs between sound libraries.
_VARY = {axis: AXES[axis] for axis in AXES if axis not in ("alpha", "out_dtype")}


@requirement("gemm.values.zeros", sizes="filled")
def test_zeros(case: Case) -> None:
    """Rows, blocks and whole operands of zeros, and triangular or sparse operands, are right."""
    check_drawn(case, _with_zeros, sizes=sizes.filled, vary=_VARY)


@in_each_family("gemm.values.zeros.{}", sizes="filled", spare=True)
def test_family_zeros(case: Case) -> None:
    """{} are right with rows, blocks and whole operands of zeros, scales included."""
    check_drawn(case, _with_zeros, sizes=sizes.filled)


def _factors(problem: Product) -> list[str]:
    return [name for name, x in problem.operands.items() if x.along or name == "grad"]


def _with_zeros(case: Case, problem: Product, rng: Generator) -> None:
    values, names = whole_numbers(case, problem, rng), _factors(problem)
    if problem.operation != Problem.operation:  # a block of zeros is quantised to a scale of 0
        scales = (name for name in problem.operands if name.startswith("scale"))
        names += [name for name in scales if problem.dtype_of(name) is not DType.E8M0]
    operand = values[name := str(rng.choice(names))]
    rows, columns = np.ogrid[: operand.shape[-2], : operand.shape[-1]]
    block = int(rng.choice([1, 8, 16, 32, 64]))
    masks = [
        rows >= 0,
        rows // block % 2 == 0,
        columns // block % 2 == 0,
        (rows // block + columns // block) % 2 == 0,
        rows > columns,
        rows != columns,
        rng.random(operand.shape[-2:]) < 0.95,
    ]
    if name == "a" and not case.fit.arithmetic.keeps_activations:
        masks = masks[:2]  # the other rows keep the numbers that make their own scale 1
    np.copyto(operand, np.zeros((), operand.dtype), where=masks[rng.integers(len(masks))])
    assert_right(case, Staged(case.device, problem, values))


@requirement("gemm.values.nonfinite", dtypes=FLOATS, sizes="filled")
def test_nonfinite(case: Case) -> None:
    """NaN and Inf reach exactly the outputs that IEEE 754 says, also when multiplied by zero."""
    _require_nonfinite(case)
    check_drawn(case, _with_nonfinite, sizes=sizes.filled, vary=_VARY, seconds=0.2)


def _require_nonfinite(case: Case) -> None:
    if not case.fit.arithmetic.nonfinite:
        raise Unsupported("the kernel declares that it does not keep NaN and Inf")


def _with_nonfinite(case: Case, problem: Problem, rng: Generator) -> None:
    values = whole_numbers(case, problem, rng)
    names = [name for name in ("a", "b", "c") if name in values and values[name].size]
    spoiled = str(rng.choice(names))
    if rng.random() < 0.5:  # a kernel that skips zeros loses the NaN that they make
        for name in {"a", "b"} - {spoiled}:
            values[name][rng.random(values[name].shape) < rng.choice([0.3, 1.0])] = 0
    specials = [np.nan, np.inf, -np.inf][: 3 if problem.dtype_of(spoiled).has_infinity else 1]
    flat = values[spoiled].flat
    for place in rng.choice([0, -1, *rng.integers(len(flat), size=3)], rng.integers(1, 4)):
        flat[place] = rng.choice(specials)
    assert_right(case, Staged(case.device, problem, values))


@requirement("gemm.values.nonfinite-edges", dtypes=FLOATS, sizes="filled")
def test_nonfinite_edges(case: Case) -> None:
    """NaN and Inf at the edges of tiles and in K tails reach exactly their own row or column."""
    _require_nonfinite(case)
    for kind in (sizes.tails, sizes.middling):
        check_drawn(case, _at_edges, {}, *TRANSPOSES, sizes=kind, seconds=0.08)
    check_drawn(case, _at_edges, sizes=sizes.small, vary=axes("batch", "a", "b"), seconds=0.04)


def _at_edges(case: Case, problem: Problem, rng: Generator) -> None:
    """A third of the rows of A, or of the columns of B, each get one."""
    values, k = whole_numbers(case, problem, rng), problem.k
    lines = values["a"] if rng.random() < 0.5 else values["b"].swapaxes(-1, -2)
    tails = [k // tile * tile for tile in (2, 4, 8, 16, 32, 64, 128)]
    edges = [0, 0, 0, 1, 2, k - 1, k - 1, k - 1, k - 2, *tails, *(start - 1 for start in tails)]
    spoiled = np.nonzero(rng.random(lines.shape[:-1]) < 1 / 3)
    specials = [np.nan, np.inf, -np.inf][: 3 if problem.dtype.has_infinity else 1]
    places, chosen = (rng.choice(x, spoiled[0].size) for x in (np.clip(edges, 0, k - 1), specials))
    lines[*spoiled, places] = chosen
    assert_right(case, Staged(case.device, problem, values))


@in_each_family("gemm.values.nonfinite.{}", sizes="filled", spare=True)
def test_family_nonfinite(case: Case) -> None:
    """{} let a NaN reach exactly the outputs whose sums it is in."""
    _require_nonfinite(case)
    if not (case.fit.arithmetic.keeps_activations and _floating(case.fit.plain(*sizes.PLAIN_SIZE))):
        raise Unsupported("its factors are multiplied in types that have no NaN")
    usual = case.fit.operation.usual_axes
    vary = {axis: usual[axis] for axis in usual if not axis.endswith(("alpha", "beta"))}
    check_drawn(case, _with_nan, sizes=sizes.small, vary=vary)


def _floating(problem: Product) -> list[str]:
    return [name for name in _factors(problem) if not problem.dtype_of(name).is_integer]


def _with_nan(case: Case, problem: Product, rng: Generator) -> None:
    """Some rows or columns of one factor each get one.

    What becomes of Inf rests on where a kernel applies scales and zero points. ReLU gets Inf
    instead, since IEEE 754 has a maximum that keeps NaN and one that drops it.
    """
    values = whole_numbers(case, problem, rng)
    name, relu = str(rng.choice(_floating(problem))), "relu" in problem.calls
    by_column = name == "b" if relu else rng.random() < 0.5
    lines = values[name].swapaxes(-1, -2) if by_column else values[name]
    chance = rng.random(lines.shape[:-1])
    spoiled = np.nonzero(chance <= max(chance.min(), rng.choice([0, 1 / 3])))
    length, count = lines.shape[-1], spoiled[0].size
    places = rng.choice([0, length - 1, *rng.integers(length, size=6)], count)
    lines[*spoiled, places] = rng.choice([np.inf, -np.inf], count) if relu else np.nan
    assert_right(case, Staged(case.device, problem, values))


@requirement("gemm.values.int8", dtypes=(DType.I8,), sizes="filled")
def test_int8(case: Case) -> None:
    """The whole int8 range is exact: no pair of products saturates, and sums reach 2^31."""
    check_drawn(case, _whole_range, sizes=sizes.filled, vary=AXES, seconds=0.4)
    check_drawn(case, _whole_range, sizes=[(32, 16, k) for k in (1032, 4096, 2**17 - 256)] * 2)
    check_drawn(case, _whole_range, sizes=[(1, 64, 8200), (64, 1, 8200), *sizes.skinny(576)] * 2)


def _whole_range(case: Case, problem: Problem, rng: Generator) -> None:
    values = whole_numbers(case, problem, rng)
    if problem.k * max(abs(problem.alpha), 1) < 2**17 - 1:  # else the right answer may not fit
        for name, lines in (("a", np.s_[..., ::2, :]), ("b", np.s_[..., :, ::2])):
            values[name] = rng.integers(-128, 128, values[name].shape)
            # Every other line is of one sign and near the end of the range, so its sums grow.
            low = int(rng.choice([-128, -128, 120]))
            values[name][lines] = rng.integers(
                low, low + rng.choice([1, 8]), values[name][lines].shape
            )
    staged = Staged(case.device, problem, values)
    assert_equal(staged.run(case.kernel), staged.expected())
