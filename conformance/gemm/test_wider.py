"""Runs last in its chapter, so that it knows what the other rows have found."""

from xconform.conformance.engine import sizes
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.drawing import SLOWEST_SUSPECT_SECONDS, check_drawn
from xconform.conformance.engine.exact import exact
from xconform.conformance.engine.pacing import cost
from xconform.conformance.engine.requirement import requirement
from xconform.kernels.operations.dense import AXES

_MOST_LEADS = 12


@requirement("gemm.search", subject=(lambda p: any(x % 2 for x in p.size), "odd size"))
def test_search(case: Case) -> None:
    """Problems of any size up to 300 are right, and so are those found wrong in other dtypes.

    The same goes for what was found in the device's other kernels.
    """
    check_drawn(case, exact, sizes=sizes.even, vary=AXES, seconds=0.25)
    case.finish()
    for found_in, recipe in case.judge.leads()[:_MOST_LEADS]:
        problem = case.fit.takes({**recipe, "size": case.fit.snap(recipe["size"])})
        affordable = problem and cost(case.pace, problem) <= SLOWEST_SUSPECT_SECONDS
        if affordable and not case.judge.attempt(problem, exact, shrink=True):
            case.after.append(found_in)
