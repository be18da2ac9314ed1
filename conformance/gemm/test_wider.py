"""Runs last in its chapter, so that it knows what the other rows have found."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.space.line import Line
from xconform.conformance.gemm.listed import check_listed_bugs
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG, family

_MOST_LEADS, _DEAREST_SECONDS = 12, 3.0


@requirement("gemm.search", must_include=(lambda p: any(x % 2 for x in p.size), "odd size"))
def test_search(case: Case) -> None:
    """Problems up to 300 are right, and so are those of known bugs and of other findings.

    Those are the smallest that came out wrong in the device's other dtypes and kernels.
    """
    check_listed_bugs(case)
    case.search({"sizes": ("M <= 300", "N <= 300", "K <= 300")}, shares=2)
    case.finish()
    for found_in, line in _leads(case)[:_MOST_LEADS]:
        affordable = case.subject.prices.of(line, screened=False) <= _DEAREST_SECONDS
        if affordable and not case.ledger.replay(line):
            case.after.append(found_in)


def _leads(case: Case) -> list[tuple[str, Line]]:
    """Each with the id of the case that found it, unless this kernel and dtype have it already."""
    examiner, found = case.ledger.examiner, []
    for cause, spec in case.ledger.state.origins.items():
        minimal, lead = cause.minimal, cause.minimal.line
        if (
            spec.device is not case.device
            or cause in examiner.causes
            or minimal.flaky
            or minimal.check
        ):
            continue
        if (
            lead
            and lead.recipe
            and type(lead.product) is Problem
            and family(minimal.effect) == WRONG
        ):
            recipe = {**lead.recipe, "size": case.fit.snap(lead.product.size)}
            line = case.fit.line(recipe, **lead.manner)
            if line and not any(own.covers(line) for own in examiner.causes):
                found.append((spec.id, line))
    return found
