"""Operands beside unmapped memory."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.run.fences import require_fences
from xconform.conformance.engine.space.axes import MemoryKind


@requirement("gemm.fence", sizes="filled")
def test_fence(case: Case) -> None:
    """No operand is read or written outside its memory, even if the value is then thrown away."""
    _fenced(case)


@in_each_family("gemm.fence.{}", sizes="filled")
def test_family(case: Case) -> None:
    """{} read and write no operand outside its memory."""
    _fenced(case)


def _fenced(case: Case) -> None:
    require_fences(case.device)
    after, before = ({"memory": x} for x in (MemoryKind.FENCE_AFTER, MemoryKind.FENCE_BEFORE))
    case.search(after, after, after, before, shares=2.5)
