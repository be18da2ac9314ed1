"""What one call leaves behind for the next."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan.planner import Slice
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.space.axes import HistoryKind, MemoryKind
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.gemm.graphs import check_variants
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operations.dense import BIASES

_SEQUENCES = (HistoryKind.SAME_SIZE, HistoryKind.AFTER_NEIGHBOUR, HistoryKind.AFTER_NAN)
_SQUARE = ("M = N", "N = K", "M >= 2", "N >= 2", "K >= 2")
_SHARED: list[Slice] = [
    {"memory": MemoryKind.SHARED, "sizes": _SQUARE},
    {"memory": MemoryKind.SHARED, "sizes": _SQUARE, "b": COLUMN},
]


@requirement("gemm.state.buffers", sizes="model")
def test_reused_buffers(case: Case) -> None:
    """The same buffers with new contents give the new result."""
    case.search({"history": HistoryKind.SAME_BUFFERS}, shares=2)


@requirement("gemm.state.sequence", sizes="model")
def test_sequence(case: Case) -> None:
    """Calls that follow each other, or are queued back to back, leave each other's results alone.

    They differ in one size or one layout, which finds a cache whose key leaves that out.
    """
    case.search({"history": list(_SEQUENCES)}, shares=2)
    case.search({"history": HistoryKind.QUEUED}, shares=2, optional=True)


@requirement("gemm.state.repeats", sizes="model")
def test_repeats(case: Case) -> None:
    """One product, run again and again among other allocations, is right every time."""
    case.search({"history": HistoryKind.REPEATED}, shares=2)


@requirement("gemm.state.scalars", sizes="filled", kernels="all")
def test_scalars(case: Case) -> None:
    """alpha and beta are those of this call, and not those of an earlier one."""
    part = {"history": HistoryKind.AFTER_OTHER_SCALARS, "bias": list(BIASES)}
    if not case.pace.compile:
        case.search(part)
    elif case.given_sizes or not check_variants(case, lambda needs: "history" in needs):
        raise Unsupported("its scalars are constants of each compiled graph")


@requirement("gemm.state.shared-input")
def test_shared_input(case: Case) -> None:
    """Inputs may be the same memory, as in A @ A, A @ A.T and A + A @ B."""
    case.search(*_SHARED, {**_SHARED[0], "bias": "full"}, shares=0.5)


@in_each_family("gemm.state.{}", sizes="model", skips_reference=True)
def test_family(case: Case) -> None:
    """{} are right after other calls, when queued or repeated, and on inputs that share memory."""
    case.search({"history": [HistoryKind.SAME_BUFFERS, *_SEQUENCES]}, shares=2)
    case.search({"history": HistoryKind.QUEUED}, {"history": HistoryKind.REPEATED}, optional=True)
    case.search(_SHARED[0], shares=0.2, optional=True)
