"""Runs a few given problems as a worker does when there is a results file."""

from dataclasses import replace

from tests.running import make_case, run_cases
from xconform.conformance.engine.explain.surveying import survey
from xconform.conformance.engine.outcome import run_case
from xconform.conformance.engine.space.line import Line
from xconform.conformance.records import verdict_of
from xconform.reports.model.findings import gathered


def surveyed(device, *problems, requirement="gemm.plain"):
    """The results of one case that has just these."""
    lines = [Line.parse(problem) for problem in problems]
    case = make_case(requirement, device, lines[0].product.dtype)

    def test(case):
        for line in lines:
            case.ledger.attempt(case.fit.adopt(line))

    row = replace(case.requirement, test=test, must_include=None)
    outcome = run_case(replace(case.spec, requirement=row), case.settings)
    survey(outcome.case.ledger.examiner, [failed.cause for failed in outcome.case.failures])
    outcome.case.ledger.state.close()
    verdict, results = verdict_of(outcome), run_cases(device, [])
    results.cases = [verdict.record]
    results.findings = gathered(verdict.findings, results.cases)
    return results
