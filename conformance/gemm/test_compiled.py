"""Kernels that compile for each problem get few, so each of these has several features at once."""

from numpy.random import Generator

from xconform.conformance.gemm.exact import exact
from xconform.conformance.gemm.recipe import COLUMN, Recipe
from xconform.conformance.gemm.sizes import PLAIN_SIZE
from xconform.conformance.harness.case import Case
from xconform.conformance.harness.requirement import requirement
from xconform.conformance.harness.verdicts import Failure
from xconform.kernels import Problem

_RAGGED = (261, 203, 139)  # several tiles and a part of one, each way


@requirement("gemm.compiled.template", core=True, sizes="any")
def test_template(case: Case) -> None:
    """The generated code computes the product with the template, and not with a library."""
    for size in case.settings.shapes or [case.fit.snap(PLAIN_SIZE)]:
        case.attempt(case.fit.problem({"size": size}), _proved)


def _proved(case: Case, problem: Problem, rng: Generator) -> None:
    exact(case, problem, rng)
    if not (route := case.kernel.route(problem)):
        raise Failure("the kernel cannot show which code computed the product")
    case.measurements["generated kernel"] = route.name


@requirement("gemm.compiled.tails", core=True)
def test_tails(case: Case) -> None:
    """A compiled product with ragged edges is right, alone and in a batch with B column-major."""
    size = case.fit.snap(_RAGGED)
    case.attempt(case.fit.problem({"size": size}), exact)
    more = case.fit.mix({"size": size}, {"batch": ((3,), (3,)), "b": COLUMN})
    case.attempt(case.fit.problem(more), exact)


@requirement("gemm.compiled.epilogue", core=True)
def test_epilogue(case: Case) -> None:
    """A fused epilogue applies alpha and beta, to a whole C and to a bias."""
    size = case.fit.snap(_RAGGED)
    epilogues: list[tuple[Recipe, Recipe]] = [
        ({"bias": "full", "alpha": 2.0, "beta": -3.0}, {}),
        ({"bias": "row", "alpha": -0.5, "beta": 2.0}, {"a": COLUMN}),
    ]
    for needed, wanted in epilogues:
        case.attempt(case.fit.problem(case.fit.mix({"size": size, **needed}, wanted)), exact)
