"""Values that take paths of their own."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.space.axes import ValueKind
from xconform.kernels import DType
from xconform.kernels.dtypes import FLOATS


@requirement("gemm.values.zeros", sizes="filled")
def test_zeros(case: Case) -> None:
    """Rows, blocks and whole operands of zeros, and triangular or sparse operands, are right."""
    case.search({"values": ValueKind.ZEROS})


@in_each_family("gemm.values.zeros.{}", sizes="filled", skips_reference=True)
def test_family_zeros(case: Case) -> None:
    """{} are right with rows, blocks and whole operands of zeros, scales included."""
    case.search({"values": ValueKind.ZEROS})


@requirement("gemm.values.nonfinite", dtypes=FLOATS, sizes="filled")
def test_nonfinite(case: Case) -> None:
    """NaN and Inf reach exactly the outputs that IEEE 754 says, also when multiplied by zero."""
    case.search({"values": ValueKind.NONFINITE}, shares=2)


@requirement("gemm.values.nonfinite-edges", dtypes=FLOATS, sizes="filled")
def test_nonfinite_edges(case: Case) -> None:
    """NaN and Inf at the edges of tiles and in K tails reach exactly their own row or column."""
    tails = () if case.given_sizes else ("M >= 9", "N >= 9", "K >= 9")
    case.search({"values": ValueKind.NONFINITE, "sizes": tails}, shares=2)


@in_each_family("gemm.values.nonfinite.{}", sizes="filled", skips_reference=True)
def test_family_nonfinite(case: Case) -> None:
    """{} let a NaN reach exactly the outputs whose sums it is in."""
    case.search({"values": ValueKind.NONFINITE})


@requirement("gemm.values.int8", dtypes=(DType.I8,), sizes="filled")
def test_int8(case: Case) -> None:
    """The whole int8 range is exact: no pair of products saturates, and sums reach 2^31."""
    case.search({"values": ValueKind.INT8_RANGE}, shares=8)
