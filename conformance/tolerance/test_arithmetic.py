"""Probes read the arithmetic off the device, and hold it to what the kernel declares."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.space.axes import ValueKind
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.tolerance.readings import LARGE, require_reading
from xconform.kernels import DType
from xconform.kernels.dtypes import FLOATS

# Libraries split the long sums of few outputs, and have kernels of their own for vectors.
_DEEP = tuple((few, "K >= 4096") for few in ("M = 1", "N = 1", "M <= 32"))


@requirement("tolerance.probe.input-bits", dtypes=FLOATS, sizes="filled", kernels="all")
def test_input_bits(case: Case) -> None:
    """As many bits of each input reach the multiplier as are declared, on every path."""
    _probe(case, ValueKind.INPUT_BITS)
    require_reading(
        case, "input bits", "its products are too small to hold a number of each length"
    )
    if case.dtype is DType.TF32 and case.measurements.get("input bits") == DType.F32.bits:
        raise Unsupported("every path kept all the bits of f32, so the reduced mode never came on")


@requirement("tolerance.probe.accumulator", dtypes=FLOATS, sizes="filled", kernels="all")
def test_accumulator(case: Case) -> None:
    """big + small - big keeps as many bits as are declared for the accumulator, on every path."""
    _probe(case, ValueKind.ACCUMULATOR)


@requirement("tolerance.probe.rounding", dtypes=FLOATS, sizes="filled")
def test_rounding(case: Case) -> None:
    """A sum that falls between two output values goes to the nearest, and a tie to the even one."""
    _probe(case, ValueKind.ROUNDING)


def _probe(case: Case, kind: ValueKind) -> None:
    """Libraries switch kernels, and with them arithmetic, by size and layout."""
    case.read_off(kind)
    case.search({"values": kind}, shares=3)
    case.search(*({"values": kind, "sizes": sizes} for sizes in LARGE), shares=2, optional=True)
    case.search(*({"values": kind, "sizes": sizes} for sizes in _DEEP), shares=0.5, optional=True)


@in_each_family("tolerance.probe.{}", sizes="filled", skips_reference=True)
def test_family(case: Case) -> None:
    """{} keep the declared bits in their inputs and sums, and round to nearest."""
    kinds = (ValueKind.INPUT_BITS, ValueKind.ACCUMULATOR, ValueKind.ROUNDING)
    case.search(*({"values": kind} for kind in kinds), shares=3)
