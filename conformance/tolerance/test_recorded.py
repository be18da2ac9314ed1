"""The GEMMs of a real model, on real numbers."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.space.axes import ValueKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.gemm.recorded import recorded_problems
from xconform.kernels.dtypes import FLOATS


@requirement(
    "tolerance.recorded",
    dtypes=FLOATS,
    sizes="recorded",
    kernels="all",
    must_include=(lambda p: p.flops, "product that has values to check"),
)
def test_recorded(case: Case) -> None:
    """The GEMMs recorded from a model are within the bound on normally distributed inputs."""
    for problem in (x for x in recorded_problems(case) if x.flops and not x.out_dtype.is_fp8):
        case.attempt(Line(problem, values=ValueKind.NORMAL))
