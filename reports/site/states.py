"""What is shown of one case: its state, and how many of its inputs each cause made fail."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from xconform.reports.model.effects import CRASH, ERROR, SLOW
from xconform.reports.model.results import FAILURES, CaseRecord
from xconform.reports.site.entries import Entry
from xconform.reports.site.runs import Failure, key
from xconform.reports.site.wording import FAILING, KINDS, counted


class State(NamedTuple):
    kind: str
    word: str

    @property
    def sign(self) -> str:
        return KINDS[self.kind].sign


_RAISED = re.compile(r"^\s*\w*(Error|Exception)\b", re.MULTILINE)
_OTHERS = {
    "not-run": State("untested", "not run"),
    "inconclusive": State("partial", "inconclusive"),
    "pass": State("fine", "pass"),
    "unsupported": State("unsupported", "unsupported"),
}
STATES = [
    *(State(kind, word) for kind in FAILING for word in (*FAILURES, "known failure")),
    *_OTHERS.values(),
]
"""Worst first."""


def states(entry: Entry) -> list[State]:
    """Of each of its cases. A failure has the kind of its worst cause."""
    kinds = {key(case): one.kind for one in entry.causes[::-1] for case in one.cases}
    return [
        _OTHERS.get(case.status)
        or State(kinds.get(key(case), "unrated"), "known failure" if case.known else case.status)
        for case in entry.cases
    ]


def tally(cases: Iterable[CaseRecord]) -> str:
    counts: Counter[str] = Counter(case.status for case in cases)
    words = {status: status for status in FAILURES} | {s: one.word for s, one in _OTHERS.items()}
    return ", ".join(f"{counts[s]:,} {word}" for s, word in words.items() if counts[s]) or "none"


def inputs(case: CaseRecord) -> str:
    if not case.problems:
        return ""
    more = case.left_out + case.spared
    return f"{counted(case.problems, 'input')} checked" + (f", {more:,} left out" if more else "")


def spoiled(failure: Failure) -> str:
    """Of its case's inputs, those that this cause alone accounts for."""
    case, effect = failure.case, failure.finding.effect
    if not (failure.spoiled and case.problems):
        return (
            "" if failure.alone or failure.spoiled == 0 else "not counted apart from other causes"
        )
    raised = effect in (CRASH, ERROR)
    if not effect:
        raised = case.status != "fail" or bool(_RAISED.search(case.message))
    how = "slow" if effect == SLOW else "failed" if raised else "wrong"
    return f"{failure.spoiled:,} of {counted(case.problems, 'input')} {how}"
