"""Operands beside unmapped memory."""

from random import Random

from xconform.conformance.engine import sizes
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import check_drawn
from xconform.conformance.engine.fences import Fence, require_fences
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.kernels.operation import Size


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
    vary = {axis: x for axis, x in case.fit.operation.axes.items() if not axis.endswith(".offset")}
    for end, seconds in ((True, 0.15), (False, 0.05)):
        check_drawn(case, Fence(end), sizes=_flush, seconds=seconds / 2)
        check_drawn(case, Fence(end), sizes=_flush, vary=vary, seconds=seconds)


def _flush(random: Random) -> Size:
    """Mostly one ragged side, so that an operand can be aligned and still end at the fence."""
    ragged = random.choice((sizes.tiny, sizes.small, sizes.tails, sizes.vectors))(random)
    if random.random() < 0.3:
        return ragged
    side = random.randrange(3)
    m, n, k = (x if i == side else random.choice((64, 64, 128)) for i, x in enumerate(ragged))
    return m, n, k
