"""How inputs lie in memory, and batches of them."""

from collections.abc import Sequence
from typing import Any

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan.planner import Slice
from xconform.conformance.engine.requirement import having, requirement
from xconform.kernels.arrangement import (
    ALIASED,
    OFFSETS,
    PADDED,
    STACKS,
    STEPPED,
    UNIT_STRIDES,
    WIDE,
)
from xconform.kernels.operations.dense import (
    BATCHES,
    BROADCASTS,
    MANY,
    TRANSPOSES,
)


def _either_input(axis: str, choices: Sequence[Any]) -> list[Slice]:
    """Slices that take the choices in A, in B, and in both."""
    a, b = ({f"{name}{axis}": list(choices)} for name in "ab")
    return [a, b, a | b]


@requirement("gemm.layout.transposed", sizes="any", must_include=having("column-major"))
def test_transposed(case: Case) -> None:
    """Column-major inputs are right, one at a time and together."""
    case.search(*TRANSPOSES, shares=2)


@requirement("gemm.layout.padded", sizes="any", must_include=having("padded"))
def test_padded(case: Case) -> None:
    """Inputs whose leading dimension is longer than a row or column are right."""
    case.search(*_either_input("", (*PADDED, *WIDE)), shares=2)


@requirement("gemm.layout.stepped", sizes="any")
def test_stepped(case: Case) -> None:
    """Inputs with no unit stride, such as every second column, are right."""
    case.search(*_either_input("", STEPPED))


@requirement("gemm.layout.aliased", sizes="any")
def test_aliased(case: Case) -> None:
    """Inputs whose rows or columns overlap, or are one line expanded, are right."""
    case.search(*_either_input("", ALIASED)[:2])


@requirement("gemm.layout.unit-stride")
def test_unit_stride(case: Case) -> None:
    """The stride of a dimension of size 1 does not matter."""
    units = (("a", "M"), ("a", "K"), ("b", "K"), ("b", "N"))
    case.search(
        *({f"{x}.unit": list(UNIT_STRIDES), "sizes": (f"{y} = 1",)} for x, y in units), shares=2
    )


@requirement("gemm.alignment", sizes="any")
def test_alignment(case: Case) -> None:
    """Inputs that start off the allocator's alignment are right, one at a time and together."""
    case.search(*_either_input(".offset", OFFSETS), shares=2)


@requirement("gemm.batch.dense", sizes="any")
def test_batch(case: Case) -> None:
    """Batches are right, a batch of one too."""
    case.search({"batch": list(BATCHES)}, shares=2)


@requirement("gemm.batch.strided", sizes="any", must_include=having("with gaps in its batch"))
def test_batch_strides(case: Case) -> None:
    """Batches with gaps between their matrices, or interleaved like attention heads, are right."""
    case.search(*({"batch": list(BATCHES), **x} for x in _either_input(".stack", STACKS)), shares=2)


@requirement("gemm.batch.broadcast", sizes="any", must_include=having("shared by the batch"))
def test_broadcast(case: Case) -> None:
    """An input that is shared by a batch, or by one dimension of it, is right."""
    case.search({"batch": list(BROADCASTS)}, shares=2)


@requirement("gemm.batch.many", must_include=(lambda p: p.batches >= 2**16, "batch past 65,535"))
def test_many(case: Case) -> None:
    """Batches of hundreds, and past 65,535, are right."""
    small = ("M >= 1", "N >= 1", "K >= 1", "M <= 32", "N <= 32", "K <= 32")
    case.search(*({"batch": batch, "sizes": small} for batch in MANY if batch[0] < (2**16,)))
    case.search(
        {"batch": MANY[-1], "size": case.fit.snap((2, 3, 2))},
        {"batch": MANY[-1], "size": case.fit.snap((4, 4, 4))},
    )
