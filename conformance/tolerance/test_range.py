"""The ends of each type's range."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.space.axes import ValueKind
from xconform.conformance.engine.verdicts import Failure
from xconform.kernels.dtypes import FLOATS
from xconform.kernels.operations.dense import BIASES


@requirement("tolerance.range.inputs", dtypes=FLOATS, sizes="filled")
def test_inputs(case: Case) -> None:
    """Inputs keep their value from the smallest to the largest exponent that is declared."""
    case.read_off(ValueKind.INPUT_RANGE)
    case.search({"values": ValueKind.INPUT_RANGE}, shares=2)


@requirement("tolerance.range.results", dtypes=FLOATS, sizes="filled")
def test_results(case: Case) -> None:
    """Results keep their value over the whole range, whatever the partial sums; past it is Inf."""
    case.read_off(ValueKind.RESULT_RANGE)
    case.search({"values": ValueKind.RESULT_RANGE}, shares=2)
    scaled = {"values": ValueKind.RESULT_RANGE, "bias": list(BIASES), "alpha": [0.5, -0.5]}
    case.search(scaled, optional=True)


@requirement("tolerance.range.subnormals", dtypes=FLOATS, sizes="filled")
def test_subnormals(case: Case) -> None:
    """Subnormal inputs and results are kept, or else declared to be flushed and flushed to zero."""
    case.read_off(ValueKind.SUBNORMALS)
    case.search({"values": ValueKind.SUBNORMALS}, shares=1.5)


@in_each_family("tolerance.range.{}", sizes="filled", skips_reference=True)
def test_family(case: Case) -> None:
    """{} keep inputs and results over the whole declared range."""
    kinds = (ValueKind.INPUT_RANGE, ValueKind.RESULT_RANGE, ValueKind.SUBNORMALS)
    case.search(*({"values": kind} for kind in kinds), shares=2)


@requirement("tolerance.declaration")
def test_declaration(case: Case) -> None:
    """The declared arithmetic is no weaker than the floor of its dtype."""
    if shortfalls := case.kernel.arithmetic(case.dtype).below_floor(case.dtype):
        raise Failure("; ".join(shortfalls))
