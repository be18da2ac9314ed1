"""What is shown of one case: its state, and how many of its inputs failed."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from xconform.reports.model.results import FAILURES, CaseRecord
from xconform.reports.site.causes import REACHES
from xconform.reports.site.entries import Entry
from xconform.reports.site.runs import chapter, key
from xconform.reports.site.wording import KINDS, counted


class State(NamedTuple):
    kind: str
    word: str

    @property
    def sign(self) -> str:
        return KINDS[self.kind].sign


_OTHERS = {
    "not-run": State("untested", "not run"),
    "inconclusive": State("partial", "inconclusive"),
    "pass": State("fine", "pass"),
    "unsupported": State("unsupported", "unsupported"),
}
STATES = [
    *(State(reach, word) for reach in REACHES for word in (*FAILURES, "known failure")),
    *_OTHERS.values(),
]
"""Worst first."""


def states(entry: Entry) -> list[State]:
    """Of each of its cases. A failure has the reach of its worst cause."""
    reach = {key(case): one.reach for one in entry.causes[::-1] for case in one.cases}
    return [
        _OTHERS.get(case.status)
        or State(reach.get(key(case), "unrated"), "known failure" if case.known else case.status)
        for case in entry.cases
    ]


def tally(cases: Iterable[CaseRecord]) -> str:
    counts: Counter[str] = Counter(case.status for case in cases)
    words = {status: status for status in FAILURES} | {s: one.word for s, one in _OTHERS.items()}
    return ", ".join(f"{counts[s]:,} {word}" for s, word in words.items() if counts[s]) or "none"


def inputs(case: CaseRecord) -> str:
    if not case.problems:
        return ""
    every = counted(case.problems, "input")
    if case.status not in FAILURES:
        return f"{every} checked"
    # Failures of known bugs are counted in the message alone.
    told = re.search(r"^\s*(\d{1,9}) of (\d{1,9}) \w+ failed$", case.message, re.M)
    count = sum(number >= 0 for number in case.failed)
    if told:
        count, every = int(told[1]), counted(int(told[2]), "input")
    raised = case.status != "fail" or re.search(r"^\s*\w*(Error|Exception)\b", case.message, re.M)
    how = "slow" if chapter(case) == "performance" else "failed" if raised else "wrong"
    return f"{count:,} of {every} {how}" if count else f"failed after {every}"
