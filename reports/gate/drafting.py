"""The narrowest entries that accept some failures."""

import glob
from collections import defaultdict
from collections.abc import Iterable, Sequence

from xconform.reports.gate.baseline import Entry
from xconform.reports.gate.changes import cause
from xconform.reports.gate.expecting import Seen, launches_under
from xconform.reports.model.conditions import implies
from xconform.reports.model.effects import ANYWHERE, WRONG, WRONG_NUMBERS, family
from xconform.reports.model.findings import in_order, title
from xconform.reports.model.pins import Pin
from xconform.reports.model.results import CaseRecord


def entries_for(failures: Iterable[Seen], cases: Sequence[CaseRecord]) -> list[Entry]:
    """`cases` are all those of one device. One may be there several times, from repeated runs."""
    of_findings: dict[object, list[Seen]] = defaultdict(list)
    of_cases: dict[str, list[Seen]] = defaultdict(list)
    rules: dict[object, list[tuple[tuple[str, ...], set[str | None]]]] = defaultdict(list)
    for seen in sorted(failures, key=lambda seen: len(seen.sighting.when)):
        case, sighting, failure = seen
        if not sighting.effect:
            of_cases[case.id].append(seen)
            continue
        finding = sighting.kernel, sighting.finding, failure.flaky
        rule = sighting.when if sighting.confirmed and not failure.flaky else None
        if rule is not None:  # the rule of an operation may lie inside that of the dense product
            wider = (x for x, dtypes in rules[finding] if case.dtype in dtypes)
            rule = next((x for x in wider if implies(sighting.when, x)), rule)
            own = next((dtypes for x, dtypes in rules[finding] if x == rule), None)
            if own is None:
                rules[finding].append((rule, own := set()))
            own.add(case.dtype)
        of_findings[finding, rule].append(seen)
    passed = {case.id for case in cases if case.status == "pass"}
    return [
        *(_of_finding(some, cases) for some in of_findings.values()),
        *(_of_case(some, id in passed) for id, some in of_cases.items()),
    ]


def _of_finding(failures: Sequence[Seen], cases: Sequence[CaseRecord]) -> Entry:
    case, sighting, first = failures[0]
    dtypes = in_order({seen.case.dtype for seen in failures if seen.case.dtype})
    entry = Entry(
        id="*/" + glob.escape("/".join(filter(None, (case.device, sighting.kernel)))),
        reason=f"{sighting.effect}: {title(dtypes, sighting.when)}",
        effect=sighting.effect,
        dtypes=dtypes,
        when=sighting.when if sighting.confirmed and not first.flaky else None,
        shows=sorted({x for seen in failures for x in (*seen.sighting.shows, *seen.failure.shows)}),
        pinned=_pinned(failures),
    )
    if first.flaky:
        # Which problems it strikes is chance, so only those that tell its answer are pinned.
        entry.pinned = _pinned(x for x in failures if x.failure.repeats or not x.failure.problem)
        entry.status, count = "flaky", sum(seen.failure.planned for seen in failures)
        if family(entry.effect) == WRONG:  # a few strikes cannot show all that it may spoil
            entry.shows = sorted({*(entry.shows or ()), *ANYWHERE, WRONG_NUMBERS})
        entry.rate = count, max(launches_under(entry, cases), 1)
    return entry


def _of_case(failures: Sequence[Seen], passed_too: bool) -> Entry:
    """For failures that name no finding, such as an error of pytest's own."""
    case, statuses = failures[0].case, {seen.status for seen in failures}
    if passed_too:
        statuses.add("flaky")
    return Entry(
        id=glob.escape(case.id),
        status=sorted(statuses) if len(statuses) > 1 else min(statuses),
        reason=cause(case)[:200],
        shows=sorted({x for seen in failures for x in seen.failure.shows}),
        pinned=_pinned(failures),
    )


def _pinned(failures: Iterable[Seen]) -> dict[str, str]:
    """Where runs disagree on a problem's answer, none is pinned."""
    answers: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for case, _, failure in failures:
        answers[case.id][failure.problem].add(failure.answer if failure.repeats else "")
    return {
        id: "".join(
            f"{Pin(id, problem, min(seen) if len(seen) == 1 else '')}\n"
            for problem, seen in sorted(own.items())
        )
        for id, own in sorted(answers.items())
    }
