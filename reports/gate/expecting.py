"""Holds the failures of one device to what a baseline expects of it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from xconform.reports.gate.baseline import Baseline, Entry
from xconform.reports.model.conditions import implies
from xconform.reports.model.results import FAILURES, CaseRecord, DeviceRecord, Finding, Sighting


class Explained(NamedTuple):
    """One cause of a case's failure, or all of it where the results name no causes."""

    case: CaseRecord
    sighting: Sighting | None
    entry: Entry | None = None
    upstream: bool = False
    """Whether the list of known bugs excuses it."""
    why_not: str = ""
    """How an entry falls short of it."""

    @property
    def is_new(self) -> bool:
        return not (self.entry or self.upstream)


class Expectations:
    def __init__(self, baseline: Baseline, device: DeviceRecord, ids: Iterable[str]) -> None:
        self.record, self.its_own = baseline.record_for(device)
        self.passes = self.record.passes() if self.record else set()
        self.deciding = baseline.entries(device, self.passes.union(ids))
        """By case id, the entries that speak of whole cases."""
        every = (entry for layer in baseline.layers for entry in layer.expect)
        self.order = {entry: place for place, entry in enumerate(every)}
        self.entries = [one for one in self.order if one.effect and one.applies_to(device)]
        """Those that speak of findings."""
        self.pinned: dict[str, Entry] = {}
        self._wider = cache(lambda one: [x for x in self.entries if implies(one.when, x.when)])
        self._alike = cache(lambda one: [x for x in self.entries if x.is_like(one)])

    def explain(self, case: CaseRecord) -> list[Explained]:
        if case.status not in FAILURES:
            return []
        deciding = self.deciding.get(case.id, ())
        whole = next((entry for entry in reversed(deciding) if not entry.shortfall(case)), None)
        why_not = "" if whole or not deciding else deciding[-1].shortfall(case) or ""
        demand = next((self.order[x] for x in deciding if x.statuses == {"pass"}), -1)
        if not case.findings:
            upstream = bool(case.known and not case.baselined and demand < 0)
            return [Explained(case, None, None if upstream else whole, upstream, why_not)]
        found = []
        for one in case.findings:
            if one.upstream:
                absent = one.finding in ((self.record and self.record.absent) or ())
                told = "it is a known bug, which the baseline's machine did not have"
                outranked = Explained(case, one, whole, why_not=told)
                found.append(
                    outranked if absent or demand >= 0 else Explained(case, one, None, True)
                )
                continue
            wider = self._naming(self._wider(one), case, one, demand)
            entry = next((x for x in wider if x.is_like(one) and not x.misses(case, one)), None)
            entry = entry or whole or self.pinned.get(one.finding)
            near = self._naming(() if entry else self._alike(one), case, one, demand)
            told = next((x.misses(case, one) for x in near), why_not)
            found.append(Explained(case, one, entry, why_not=told))
        return found

    def _naming(
        self, entries: Sequence[Entry], case: CaseRecord, one: Sighting, after: int
    ) -> Iterator[Entry]:
        return (x for x in reversed(entries) if self.order[x] > after and x.names(case, one))

    def mark(self, case: CaseRecord, findings: Mapping[str, Finding]) -> list[Explained]:
        """Set `known`, in place of what any earlier baseline said."""
        if case.baselined:
            case.known, case.link, case.baselined = None, None, False
        if not (explained := self.explain(case)) or (explained[0].upstream and not case.findings):
            return explained
        told = [
            (one.entry.reason, one.entry.link) if one.entry else _listed(one, findings)
            for one in explained
            if not one.is_new
        ]
        told = told if len(told) == len(explained) else []
        case.known = "; ".join(dict.fromkeys(reason for reason, _ in told)) or None
        case.link = next((link for _, link in told if link), None)
        case.baselined = bool(told) and any(one.entry for one in explained)
        return explained

    def pin(self, cases: Sequence[CaseRecord]) -> None:
        """Tie entries that list problem numbers to the finding that they were written for.

        Other problems are drawn now, so it may reach cases that it then missed. It is taken to be
        the same if it spoils about as many problems in the entries' own cases, and few others.
        """
        listed: dict[str, list[tuple[CaseRecord, Entry]]] = defaultdict(list)
        others: Counter[str] = Counter()
        for case in cases:
            own = [one.finding for one in case.findings if not one.upstream]
            entry = next((x for x in self.deciding.get(case.id, ()) if x.problems), None)
            if entry and len(own) == 1:
                listed[own[0]].append((case, entry))
            elif case.id in self.passes:
                others.update(own)
        for finding, pairs in listed.items():
            then = sum(len(entry.problems or ()) for _, entry in pairs)
            now = sum(len(case.failed) for case, _ in pairs)
            if now <= 1.75 * then + 3 and others[finding] <= len(pairs):
                self.pinned[finding] = pairs[0][1]

    def stale(self, cases: Sequence[CaseRecord], used: set[Entry]) -> Iterator[Entry]:
        """The entries for findings that were looked for where they had shown, and did not show."""
        tried = defaultdict(set)
        for case in (case for case in cases if case.status in ("pass", *FAILURES)):
            tried[case.requirement].add(case.id)
        for entry in (entry for entry in self.entries if entry not in used):
            ids = tried[entry.seen_in] if entry.seen_in else set().union(*tried.values())
            dtypes = {id.rpartition("/")[2] for id in ids if entry.matches(id) or id.count("/") < 2}
            whole = any(id.count("/") < 3 for id in ids) or dtypes >= set(entry.dtypes)
            if dtypes and whole and not entry.is_vague:
                yield entry


def _listed(one: Explained, findings: Mapping[str, Finding]) -> tuple[str, str]:
    assert one.sighting is not None
    finding = findings.get(one.sighting.finding)
    return (finding.title, finding.link or "") if finding else (one.sighting.finding, "")
