"""Holds the failures of one device to what a baseline expects of it.

`Expectations.difference` is the one place that decides whether a failure is an accepted one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from xconform.reports.gate.baseline import Baseline, Entry
from xconform.reports.gate.changes import counted
from xconform.reports.gate.patterns import Index
from xconform.reports.gate.rates import fits
from xconform.reports.gate.records import SOME_SPARED
from xconform.reports.model.conditions import Profile, implies
from xconform.reports.model.effects import BOUNDS, CRASH, family
from xconform.reports.model.pins import Pin
from xconform.reports.model.results import (
    FAILURES,
    CaseRecord,
    DeviceRecord,
    FailedProblem,
    Finding,
    Sighting,
)


class Seen(NamedTuple):
    """One failure, with the finding and the case that it belongs to."""

    case: CaseRecord
    sighting: Sighting
    failure: FailedProblem

    @property
    def status(self) -> str:
        """What the case's status would be if this were its only failure."""
        effect, problem = self.sighting.effect, self.failure.problem
        is_fatal = effect == CRASH if effect else not problem
        if self.case.status in ("crash", "timeout") and (is_fatal or "crash" in self.failure.shows):
            return self.case.status
        return "flaky" if self.failure.flaky or self.case.status == "flaky" else "fail"


class Judged(NamedTuple):
    """What the gate makes of one finding in one case."""

    case: CaseRecord
    sighting: Sighting
    entry: Entry | None = None
    """One that accepts it, if all its failures are accepted."""
    upstream: bool = False
    """Whether the list of known bugs excuses it."""
    why_not: str = ""
    """How the nearest entry falls short of it."""

    @property
    def is_new(self) -> bool:
        return not (self.entry or self.upstream)


def failures_of(case: CaseRecord) -> Iterator[Seen]:
    """A case that names no finding, or a finding that lists no problem, is one failure."""
    if case.status in FAILURES:
        for sighting in case.findings or [Sighting(finding="", effect="")]:
            for failure in sighting.failures or [FailedProblem(shows=sighting.shows)]:
                yield Seen(case, sighting, failure)


def launches_under(entry: Entry, cases: Iterable[CaseRecord]) -> int:
    """How many chances an intermittent fault had to show. A case without problems is one."""
    named = (case for case in cases if _matches(entry.id, case.id))
    own = (case for case in named if not entry.dtypes or case.dtype in (*entry.dtypes, None))
    return sum(x.launches or x.problems or x.status in ("pass", *FAILURES) for x in own)


class Expectations:
    def __init__(
        self,
        baseline: Baseline,
        device: DeviceRecord,
        ids: Iterable[str],
        by_plan: bool = True,
        name: str = "the baseline",
    ) -> None:
        """`by_plan` is whether a case's `draw` tells which problems it has checked."""
        self.record, self.its_own = baseline.record_for(device)
        self.name = name
        self.passes = self.record.passes() if self.record else set()
        self.plans = self.record.draws() if self.record and by_plan else {}
        self.deciding = baseline.entries(device, self.passes.union(ids))
        """By case id, the entries that speak of whole cases."""
        every = (entry for layer in baseline.layers for entry in layer.expect)
        self.order = {x: place for place, x in enumerate(every) if x.applies_to(device)}
        self.pins: dict[str, dict[Entry, Pin]] = defaultdict(dict)
        """By problem, or by case id for a failure of a whole case."""
        self.by_pattern: dict[str, list[Entry]] = defaultdict(list)
        """The entries that speak of findings."""
        for entry in self.order:
            if entry.effect:
                self.by_pattern[entry.id].append(entry)
            for pin in entry.pins():
                self.pins[pin.problem or pin.case][entry] = pin
        self.touched: set[Entry] = set()
        """The entries whose fault has shown, be it as before or worse."""
        self._red: set[str] = set()
        """The ids of the cases with new failures, one of which may be an old fault that grew."""
        self._too_often: dict[Entry, str] = {}

    def difference(self, entry: Entry, seen: Seen) -> str | None:
        """How a failure differs from all that `entry` accepts, or None if it does not."""
        case, sighting, failure = seen
        pin = self.pins.get(failure.problem or case.id, {}).get(entry)
        if pin:
            self.touched.add(entry)
            if _statuses(entry) == {"flaky"} and seen.status != "flaky" and failure.problem:
                return f"{failure.problem} failed only sometimes, and now fails every time"
            if pin.contradicts(failure.answer):
                return f"it changed: {failure.problem} gives another wrong answer than it did"
            if pin.answer and pin.answer == failure.answer and sighting.effect != BOUNDS:
                return None
        if entry.effect and family(entry.effect) != family(sighting.effect):
            return f"it changed: {self.name} has it as {entry.effect}" if pin else ""
        if seen.status not in _statuses(entry) and not (pin and entry.effect):
            return f"{self.name} has it only as {' or '.join(sorted(entry.statuses))}"
        if case.dtype and entry.dtypes and case.dtype not in entry.dtypes:
            return f"{self.name} has it only in {', '.join(entry.dtypes)}"
        inside = bool(pin) or (entry.rule is not None and _meets(seen, entry.rule))
        if inside:
            self.touched.add(entry)
        if inside and entry.shows is not None and (more := set(failure.shows) - set(entry.shows)):
            return f"{self.name} has it without these symptoms: {', '.join(sorted(more))}"
        if pin:
            return None
        if inside and seen.status == "flaky" and "flaky" in entry.statuses:
            return self._too_often.get(entry)
        plan = self.plans.get(case.id) if failure.problem and failure.planned else None
        if plan == case.draw:
            return f"{failure.problem} passed in {self.name}"
        if plan == case.draw + SOME_SPARED and not (inside and entry.pinned):
            return f"{failure.problem} passed in {self.name}, or was left out there"
        if inside and (failure.problem or failure.sizes or not entry.rate):
            return self._too_often.get(entry)
        if entry.rule:
            return f"{self.name} has it only with {', '.join(entry.rule)}"
        told = f"{self.name} has no rule for it, and does not pin {failure.problem or 'this case'}"
        if self.record and self.record.under and failure.problem:
            told += f"; to compare like with like, run with {self.record.under}"
        return told

    def accepting(self, seen: Seen) -> tuple[Entry | None, str]:
        """The entry that accepts a failure, or else how the nearest one falls short of it."""
        whole = self.deciding.get(seen.case.id, [])
        demanded = next((self.order[x] for x in whole if x.statuses == {"pass"}), -1)
        why_not = ""
        for entry in (x for x in self._nearest(seen) if self.order[x] > demanded):
            if (difference := self.difference(entry, seen)) is None:
                return entry, ""
            why_not = why_not or difference
        return None, why_not

    def _nearest(self, seen: Seen) -> Iterator[Entry]:
        """The entries that may accept a failure: first those for its case, and then its dtype."""
        case, sighting, failure = seen
        whole = self.deciding.get(case.id, [])
        if sighting.upstream:
            yield from reversed(whole)
            return
        id = "/".join(filter(None, (case.requirement, case.device, sighting.kernel, case.dtype)))
        pinning = self.pins.get(failure.problem or case.id, {})
        # What was pinned may not change, whatever a wider entry would allow.
        if own := [x for x in pinning if x in whole or (x.effect and _matches(x.id, id))]:
            yield from reversed(own)
            return
        yield from reversed(whole)
        named = [x for key, some in self.by_pattern.items() if _matches(key, id) for x in some]
        named.reverse()
        yield from sorted(named, key=lambda x: bool(x.dtypes) and case.dtype not in x.dtypes)

    def weigh_rates(self, cases: Sequence[CaseRecord]) -> None:
        """Withdraw each entry whose fault has come more often in `cases` than its rate allows."""
        if not any(entry.rate for entry in self.order):
            return
        planned = (x for case in cases for x in failures_of(case) if x.failure.planned)
        counts = Counter(self.accepting(seen)[0] for seen in planned if not seen.sighting.upstream)
        for entry, count in counts.items():
            if entry and entry.rate:
                now = count, launches_under(entry, cases)
                if not fits(now, entry.rate):
                    self._too_often[entry] = (
                        f"it came {counted(count, 'time')} in {now[1]:,} launches, and in "
                        f"{self.name} {counted(entry.rate[0], 'time')} in {entry.rate[1]:,}"
                    )

    def judge(self, case: CaseRecord) -> list[Judged]:
        """A finding is accepted only if each of its failures is."""
        judged: dict[int, Judged] = {}
        for seen in failures_of(case):
            sighting = seen.sighting
            if sighting.upstream and not (why_not := self._outranked(seen)):
                judged[id(sighting)] = Judged(case, sighting, upstream=True)
                continue
            if (earlier := judged.get(id(sighting))) and earlier.is_new:
                continue
            entry, told = self.accepting(seen)
            if not (earlier and entry):
                told = why_not if sighting.upstream else told
                judged[id(sighting)] = Judged(case, sighting, entry, why_not=told)
        if any(one.is_new for one in judged.values()):
            self._red.add(case.id)
        return list(judged.values())

    def _outranked(self, seen: Seen) -> str:
        """Why a known bug is no excuse here, if it is not."""
        if any(entry.statuses == {"pass"} for entry in self.deciding.get(seen.case.id, ())):
            return f"it is a known bug, but {self.name} demands a pass"
        if self.record and seen.sighting.finding in self.record.absent:
            return f"it is a known bug, which the machine of {self.name} did not have"
        return ""

    def mark(self, case: CaseRecord, findings: Mapping[str, Finding]) -> list[Judged]:
        """Set `known`, in place of what any earlier baseline said."""
        judged = self.judge(case)
        if judged and all(one.upstream and not one.sighting.finding for one in judged):
            return judged  # only the case itself has the titles of its bugs
        told = [
            (one.entry.reason, one.entry.link) if one.entry else _listed(one.sighting, findings)
            for one in judged
        ]
        if any(one.is_new for one in judged):
            told = []
        case.known = "; ".join(dict.fromkeys(reason for reason, _ in told)) or None
        case.link = next((link for _, link in told if link), None)
        case.baselined = bool(told) and any(one.entry for one in judged)
        return judged

    def stale(self, cases: Mapping[str, CaseRecord]) -> Iterator[Entry]:
        """Once `cases` are judged: the entries for findings that were sought and are gone."""
        verdicts = ("pass", *FAILURES)
        tried = {id: case for id, case in cases.items() if case.status in verdicts}
        index = cache(lambda: Index(tried))
        for entry in (x for some in self.by_pattern.values() for x in some):
            if entry in self.touched or entry.rate:
                continue
            if entry.pinned:
                sought = all(self._passes(pin, tried.get(pin.case)) for pin in entry.pins())
            else:
                own = [tried[id] for id in index().matching(entry.id)]
                own = [x for x in own if not entry.dtypes or x.dtype in entry.dtypes]
                sought = bool(own) and {case.dtype for case in own} >= set(entry.dtypes)
                sought = sought and self._red.isdisjoint(case.id for case in own)
            if sought:
                yield entry

    def _passes(self, pin: Pin, case: CaseRecord | None) -> bool:
        """Whether `case` has checked a pin that was not seen to fail."""
        if case is None or case.id in self._red:
            return False
        # A problem that now meets a known bug is not among the failures of its case.
        hidden = any(one.upstream for one in case.findings)
        alike = not pin.problem or self.plans.get(case.id) in (case.draw, case.draw + SOME_SPARED)
        return pin.problem in case.mended or (alike and not hidden)


@cache
def _statuses(entry: Entry) -> set[str]:
    """A steady fault may come to fail only sometimes, and an effect says the rest."""
    if "fail" not in entry.statuses:
        return entry.statuses
    return set(FAILURES) if entry.effect else entry.statuses | {"flaky"}


def _matches(pattern: str, id: str) -> bool:
    return fnmatchcase(f"{id.lower()}/", f"{pattern.strip().lower()}/*")


def _meets(seen: Seen, rule: tuple[str, ...]) -> bool:
    """A failure that has no sizes has only the conditions of its finding."""
    failure = seen.failure
    if not failure.sizes:
        return implies(seen.sighting.when, rule)
    profile = Profile(failure.sizes, frozenset(map(str.lower, failure.traits)))
    return profile.meets(" ".join(condition.lower().split()) for condition in rule)


def _listed(sighting: Sighting, findings: Mapping[str, Finding]) -> tuple[str, str]:
    finding = findings.get(sighting.finding)
    return (finding.title, finding.link or "") if finding else (sighting.finding, "")
