"""The narrowest entries that accept some failures, as the keys and values of each."""

import glob
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xconform.reports.gate.changes import cause
from xconform.reports.model.conditions import implies
from xconform.reports.model.findings import in_order, title
from xconform.reports.model.results import FAILURES, CaseRecord, Finding, Sighting

Values = dict[str, Any]


def entries_of(cases: Sequence[CaseRecord], findings: Iterable[Finding]) -> Iterator[Values]:
    """For the cases of one device. One case may be there several times, from repeated runs."""
    yield from of_findings(((case, one) for case in cases for one in case.findings), findings)
    tries = defaultdict(list)
    for case in cases:
        tries[case.id].append(case)
    for own in tries.values():
        if failing := without_findings(own):
            values = of_case(failing, own)
            yield {key: value for key, value in values.items() if value is not None}


def of_findings(
    seen: Iterable[tuple[CaseRecord, Sighting]], findings: Iterable[Finding]
) -> Iterator[Values]:
    groups: dict[tuple[Any, ...], list[tuple[CaseRecord, Sighting]]] = defaultdict(list)
    for case, one in (pair for pair in seen if not pair[1].upstream):
        groups[case.device, one.kernel, one.finding, one.when].append((case, one))
    by_id = {finding.id: finding for finding in findings}
    drafted: dict[tuple[str, str], list[Values]] = defaultdict(list)
    for (device, kernel, id, when), group in sorted(groups.items(), key=lambda x: len(x[0][3])):
        (case, one), finding = group[0], by_id.get(id)
        dtypes = in_order({case.dtype for case, _ in group if case.dtype})
        dtypes = dtypes or (finding.dtypes if finding and kernel else [])
        shows = {symptom for _, one in group for symptom in one.shows}
        wider = (x for x in drafted[device, id] if set(dtypes) <= set(x["dtypes"]))
        if home := next((x for x in wider if implies(when, tuple(x["when"]))), None):
            home["shows"] = sorted(shows.union(home["shows"]))
            continue
        drafted[device, id].append(
            {
                "id": "*/" + glob.escape("/".join(filter(None, (device, kernel)))),
                "reason": f"{one.effect}: {title(dtypes, when)}",
                "effect": one.effect,
                "dtypes": dtypes,
                "when": list(when),
                "shows": sorted(shows),
                "seen_in": case.requirement,
                "recipe": finding.recipe if finding else "",
            }
        )
    return (values for group in drafted.values() for values in group)


def without_findings(tries: Sequence[CaseRecord]) -> list[CaseRecord]:
    """The failures that name no cause and that no known bug explains."""
    failing = (case for case in tries if case.status in FAILURES and not case.findings)
    return [case for case in failing if case.baselined or not case.known]


def of_case(failing: Sequence[CaseRecord], tries: Sequence[CaseRecord]) -> Values:
    """The narrowest keys of an entry that explain every try of a case."""
    statuses: set[str] = {case.status for case in failing}
    if any(case.failed and case.status in ("crash", "timeout") for case in failing):
        statuses.add("fail")
    if any(case.status == "pass" for case in tries):
        statuses.add("flaky")
    steady = statuses == {"fail"}
    first = [case for case in failing if case.draw == failing[0].draw]
    return {
        "id": glob.escape(failing[0].id),
        "status": sorted(statuses) if len(statuses) > 1 else min(statuses),
        "reason": cause(failing[0])[:200],
        "draw": (failing[0].draw or None) if steady else None,
        "problems": sorted({n for case in first for n in case.failed}) if steady else None,
        "device_lost": (steady and any(case.device_lost for case in failing)) or None,
    }
