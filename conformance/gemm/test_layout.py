"""How inputs lie in memory, and batches of them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from xconform.conformance.engine import sizes
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import check_drawn
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.pacing import cost
from xconform.conformance.engine.requirement import having, requirement
from xconform.conformance.engine.verdicts import Unsupported
from xconform.kernels.arrangement import (
    ALIASED,
    COLUMN,
    OFFSETS,
    PADDED,
    STACKS,
    STEPPED,
    UNIT_STRIDES,
    Arrangement,
    both_orders,
)
from xconform.kernels.operation import Recipe
from xconform.kernels.operations.dense import BATCHES, BROADCASTS, TRANSPOSES, axes, axes_before

_SLOWEST_SECONDS = 2  # nominal


def _either_input(axis: str, choices: Sequence[Any]) -> list[Recipe]:
    """Variants that take the choices in A, in B, and in both."""
    a, b = ({f"{name}{axis}": list(choices)} for name in "ab")
    return [a, b, a | b]


@requirement("gemm.layout.transposed", sizes="any", subject=having("column-major"))
def test_transposed(case: Case) -> None:
    """Column-major inputs are right, one at a time and together."""
    check_drawn(case, exact, *TRANSPOSES, seconds=0.25)
    check_drawn(case, exact, *TRANSPOSES, sizes=sizes.partly_aligned(case.random)[:1] * 3)


@requirement("gemm.layout.padded", sizes="any", subject=having("padded"))
def test_padded(case: Case) -> None:
    """Inputs whose leading dimension is longer than a row or column are right."""
    check_drawn(case, exact, *_either_input("", PADDED), seconds=0.25)
    if case.settings.shapes:
        return
    # Narrow slices of wide matrices, which are cheap only if small. Libraries repack those whose
    # lines share a cache set, and some keep a leading dimension in 16 bits.
    for width, pad, size in (
        (2**12, 0, (16, 32, 16)),
        (2**12, 0, (9, 17, 12)),
        (2**16, 16, (5, 7, 6)),
    ):
        wide = both_orders(Arrangement(round_to=width, pad=pad))
        check_drawn(case, exact, *_either_input("", wide), sizes=[size] * 3)


@requirement("gemm.layout.stepped", sizes="any")
def test_stepped(case: Case) -> None:
    """Inputs with no unit stride, such as every second column, are right."""
    check_drawn(case, exact, *_either_input("", STEPPED))


@requirement("gemm.layout.aliased", sizes="any")
def test_aliased(case: Case) -> None:
    """Inputs whose rows or columns overlap, or are one line expanded, are right."""
    check_drawn(case, exact, *_either_input("", ALIASED)[:2])


@requirement("gemm.layout.unit-stride")
def test_unit_stride(case: Case) -> None:
    """The stride of a dimension of size 1 does not matter."""
    each: list[Recipe] = [{"a.unit": stride, "b.unit": stride} for stride in UNIT_STRIDES]
    each += [{**variant, "a": COLUMN, "b": COLUMN} for variant in each]
    for side in range(3):
        with suppress(Unsupported):
            check_drawn(case, exact, *each, sizes=partial(sizes.with_one, side), seconds=0.04)
    variants = _either_input(".unit", UNIT_STRIDES)
    check_drawn(case, exact, *variants, sizes=sizes.vectors, vary=axes_before("a.unit"))


@requirement("gemm.alignment", sizes="any")
def test_alignment(case: Case) -> None:
    """Inputs that start off the allocator's alignment are right, one at a time and together."""
    variants = _either_input(".offset", OFFSETS)
    check_drawn(case, exact, *variants, vary=axes_before("a.offset"))
    check_drawn(case, exact, *variants, sizes=sizes.aligned)


@requirement("gemm.batch.dense", sizes="any")
def test_batch(case: Case) -> None:
    """Batches are right, a batch of one too."""
    check_drawn(case, exact, {"batch": list(BATCHES)}, vary=axes_before("batch"), seconds=0.3)


@requirement("gemm.batch.strided", sizes="any", subject=having("with gaps in its batch"))
def test_batch_strides(case: Case) -> None:
    """Batches with gaps between their matrices, or interleaved like attention heads, are right."""
    batch = {"batch": list(BATCHES)}
    variants = ({**batch, **one} for one in _either_input(".stack", STACKS))
    check_drawn(case, exact, *variants, vary=axes_before("batch"), seconds=0.3)


@requirement("gemm.batch.broadcast", sizes="any", subject=having("shared by the batch"))
def test_broadcast(case: Case) -> None:
    """An input that is shared by a batch, or by one dimension of it, is right."""
    variants = ({"batch": batch} for batch in BROADCASTS)
    check_drawn(case, exact, *variants, vary=axes_before("bias"), seconds=0.3)


@requirement("gemm.batch.many")
def test_many(case: Case) -> None:
    """Batches of hundreds, and past 65,535, are right."""
    hundreds = (101, (24, 17, 16)), (257, (17, 9, 8))
    for count, size in (*hundreds, (2**16 + 3, (2, 3, 2)), (2**16 + 1, (4, 4, 4))):
        batch = {"batch": ((count,), (count,))}
        check_drawn(case, exact, batch, sizes=[size], vary=axes("a", "b", "bias", "beta", "alpha"))
    case.finish()
    if not case.failures and all(problem.batches < 2**16 for problem in case.problems):
        many = case.fit.problem({"size": case.fit.snap((2, 3, 2)), "batch": ((65539,), (65539,))})
        if cost(case.pace, many) > _SLOWEST_SECONDS:
            raise Unsupported("a batch past 65,535 would take this kernel too long")
        case.attempt(many, exact)
