"""Kernels that compile. Each graph takes seconds, so it gets several features at once."""

from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan.sizes import PLAIN_SIZE
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Failure, Unsupported
from xconform.conformance.gemm.graphs import check_graph, check_graphs, check_variants
from xconform.kernels import Problem
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operation import Size
from xconform.kernels.operations.dense import MANY

_RAGGED = (261, 203, 139)  # several tiles and a part of one, each way
_COMPILING_SECONDS = {"quick": 48, "full": 240}  # nominal, for the graphs of the sweep
_NO_VECTOR = ("M >= 2", "N >= 2", "K >= 2")  # a side of 1 is a graph of its own


def _size(fit: Fit) -> Size:
    """Rounding up to the least size that the kernel takes would leave no ragged edge."""
    sides = zip(_RAGGED, fit.capability.least, strict=True)
    m, n, k = (side + least * (least > side) for side, least in sides)
    return (m, n, k) if fit.takes({"size": (m, n, k)}) else fit.snap(_RAGGED)


def _ragged(fit: Fit) -> list[Line]:
    plain = {"size": _size(fit)}
    return [fit.mix(plain, {}), fit.mix(plain, {"batch": ((3,), (3,)), "b": COLUMN})]


def _fused(fit: Fit) -> list[Line]:
    size = _size(fit)
    whole = {"size": size, "bias": "full", "alpha": 2.0, "beta": -4.0}
    row = {"size": size, "bias": "row", "alpha": -0.5, "beta": 2.0}
    layer = fit.mix({"size": size, "bias": "row"}, {"b": COLUMN})
    return [fit.mix(whole, {}), fit.mix(row, {"a": COLUMN}), layer]


@requirement("gemm.compiled.template", kernels="compiling", sizes="any")
def test_template(case: Case) -> None:
    """The generated code computes the product with the template, and not with a library."""
    if case.kernel.calls_library:
        raise Unsupported("it may leave the product to a library")
    for size in case.given_sizes or [case.fit.snap(PLAIN_SIZE)]:
        if case.attempt(line := case.fit.mix({"size": size}, {})):
            case.attempt(line, _proved)


def _proved(case: Case, problem: Problem, rng: Generator) -> None:
    if not (route := case.kernel.route(problem)):
        raise Failure("the kernel cannot show which code computed the product")
    case.measurements["generated kernel"] = route.name


@requirement("gemm.compiled.tails", kernels="compiling", ahead=_ragged)
def test_tails(case: Case) -> None:
    """A compiled product with ragged edges is right, alone and in a batch with B column-major."""
    for line in _ragged(case.fit):
        check_graph(case, line)


@requirement("gemm.compiled.epilogue", kernels="compiling", ahead=_fused)
def test_epilogue(case: Case) -> None:
    """A fused epilogue applies alpha and beta, to a whole C and to a bias."""
    for line in _fused(case.fit):
        check_graph(case, line)


@requirement("gemm.compiled.sweep", kernels="compiling")
def test_sweep(case: Case) -> None:
    """Graphs with any mix of options are right at any size, and lay out results as eager mode."""
    if not case.pace.dynamic:
        raise Unsupported("it compiles each size anew")
    seconds = _COMPILING_SECONDS[case.settings.level] * case.settings.effort
    slices = [{"sizes": _NO_VECTOR}, {"sizes": _NO_VECTOR}, {}]
    check_graphs(case, slices, max(round(seconds / case.pace.compile), 1))
    if past_the_grid := case.fit.line({"size": case.fit.snap((2, 3, 2)), "batch": MANY[-1]}):
        check_graph(case, case.subject.prices.economical(past_the_grid))


@requirement("gemm.compiled.variants", kernels="compiling")
def test_variants(case: Case) -> None:
    """Each autotuning candidate is right, and so is each rewrite of a product, where it applies."""
    if not check_variants(case, lambda needs: "history" not in needs):
        raise Unsupported("it has no variants that take a compile")
