"""The problems that are named with --problem."""

from xconform.conformance.engine.case import Case, with_draws
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.run.fences import require_fences
from xconform.conformance.engine.run.room import why_too_large
from xconform.conformance.engine.space.axes import FENCES
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.subject import Value
from xconform.conformance.engine.verdicts import Unsupported
from xconform.kernels.dtypes import BASIC, FNUZ

_SLOWEST_SECONDS = 100  # nominal; a problem has two minutes before it counts as a hang


@requirement("gemm.problem", sizes="problem", kernels="all", dtypes=(*BASIC, *FNUZ))
def test_problem(case: Case) -> None:
    """The problems named with --problem are right."""
    _check_given(case)


@in_each_family("gemm.problem.{}", sizes="problem", kernels="all")
def test_family(case: Case) -> None:
    """{} that are named with --problem are right."""
    _check_given(case)


def _check_given(case: Case) -> None:
    wanted, told = (case.fit.operation, case.dtype), case.series.setdefault("given", [])
    for given in case.settings.given:
        if (type(given.product), given.product.dtype) == wanted:
            point: dict[str, Value] = {"problem": str(given)}
            try:
                lines = list(with_draws(case.subject, case.fit.adopt(given)))
                _require_room(case, lines[0])
                point["passed"] = all(case.ledger.attempt(line) for line in lines)
                if refusal := case.ledger.refused.get(lines[0]):
                    del point["passed"]
                    raise Unsupported(str(refusal))
            except Unsupported as reason:
                point["refused"] = str(reason)
            told.append(point)
    if not case.problems:
        raise Unsupported(
            str(told[0].get("refused", "it was not run")) if told else "none is given"
        )


def _require_room(case: Case, line: Line) -> None:
    if line.memory in FENCES:
        require_fences(case.device)
    operands = line.product.operands.values()
    size = sum(x.layout.extent * x.dtype.itemsize for x in operands)
    # Unless its rows are picked, the host holds each operand several times over in float64.
    if reason := why_too_large(case.device, size if line.picked else 8 * size):
        raise Unsupported(reason)
    if case.subject.prices.of(line) > _SLOWEST_SECONDS:
        raise Unsupported(f"it would take this kernel over {_SLOWEST_SECONDS} s")
