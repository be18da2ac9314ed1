"""Kernels that compile for each problem get few, so each of these has several features at once."""

from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.plan.sizes import PLAIN_SIZE
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.space.fitting import Fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Failure
from xconform.kernels import Problem
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operation import Size

_RAGGED = (261, 203, 139)  # several tiles and a part of one, each way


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
        case.attempt(line)


@requirement("gemm.compiled.epilogue", kernels="compiling", ahead=_fused)
def test_epilogue(case: Case) -> None:
    """A fused epilogue applies alpha and beta, to a whole C and to a bias."""
    for line in _fused(case.fit):
        case.attempt(line)
