"""Joins the rounds of a hunt, which are the same cases under different seeds."""

import copy
from collections.abc import Sequence

from msgspec.structs import replace

from xconform.reports.model.findings import gathered
from xconform.reports.model.results import FAILURES, CaseRecord, Results
from xconform.reports.model.shards import joined_devices

TIME_IS_UP = "the time was up"


def joined(rounds: Sequence[Results], seed: int) -> Results:
    """Each case with its worst verdict and all its findings. `seed` is the one that was given."""
    cases: dict[str, CaseRecord] = {}
    unreached: dict[str, None] = {}
    for run in rounds:
        unreached |= dict.fromkeys(run.unreached)
        for case in run.cases:
            if case.status == "not-run" and case.message in ("", TIME_IS_UP):
                unreached[case.id] = None
            else:
                cases[case.id] = _both(cases[case.id], case) if case.id in cases else replace(case)
    results = replace(
        rounds[0],
        complete=False,
        seed=seed,
        seeds=[one for run in rounds for one in run.seeds or [run.seed]],
        unreached=[id for id in unreached if id not in cases],
        notes=list(dict.fromkeys(note for run in rounds for note in run.notes)),
        devices=joined_devices(rounds),
        cases=list(cases.values()),
    )
    reported = copy.deepcopy([finding for run in rounds for finding in run.findings])
    results.findings = gathered(reported, results.cases)
    return results


def _both(first: CaseRecord, second: CaseRecord) -> CaseRecord:
    def gravity(case: CaseRecord) -> tuple[bool, ...]:
        failed = case.status in FAILURES
        return failed and not case.known, case.status == "not-run", failed, case.status == "pass"

    return replace(
        max(first, second, key=gravity),
        problems=first.problems + second.problems,
        left_out=first.left_out + second.left_out,
        spared=first.spared + second.spared,
        refused=first.refused + second.refused,
        launches=first.launches + second.launches,
        seconds=round(first.seconds + second.seconds, 3),
        findings=list(dict.fromkeys([*first.findings, *second.findings])),
        coverage=sorted({*first.coverage, *second.coverage}),
        mended=[line for line in first.mended if line in second.mended],
        fixed=sorted({*first.fixed, *second.fixed}),
    )
