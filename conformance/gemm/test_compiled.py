"""Kernels that compile for each problem."""

from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import check_plain
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure
from xconform.conformance.gemm import compiled
from xconform.kernels import Problem


@requirement("gemm.compiled.template", kernels="compiling", sizes="any")
def test_template(case: Case) -> None:
    """The generated code computes the product with the template, and not with a library."""
    check_plain(case, _proved)


def _proved(case: Case, problem: Problem, rng: Generator) -> None:
    exact(case, problem, rng)
    if not (route := case.kernel.route(problem)):
        raise Failure("the kernel cannot show which code computed the product")
    case.measurements["generated kernel"] = route.name


@requirement("gemm.compiled.tails", kernels="compiling", ahead=compiled.ragged)
def test_tails(case: Case) -> None:
    """A compiled product with ragged edges is right, alone and in a batch with B column-major."""
    for problem in compiled.ragged(case.fit):
        case.attempt(problem, exact)


@requirement("gemm.compiled.epilogue", kernels="compiling", ahead=compiled.fused)
def test_epilogue(case: Case) -> None:
    """A fused epilogue applies alpha and beta, to a whole C and to a bias."""
    for problem in compiled.fused(case.fit):
        case.attempt(problem, exact)
