"""One device's part of a run, and the failures in it."""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from xconform.reports.model.effects import SLOW
from xconform.reports.model.results import (
    FAILURES,
    FORMAT,
    SEARCHING,
    CaseRecord,
    DeviceRecord,
    Finding,
    Results,
    Sighting,
    Size,
)
from xconform.reports.site.text import is_file_name
from xconform.reports.site.wording import subject

Reach = Literal["ordinary", "unrated", "edge"]
UNDATED = datetime.min.replace(tzinfo=UTC)
_SIZE = re.compile(r"\b(\d{1,12})x(\d{1,12})x(\d{1,12})\b")
_COUNT = re.compile(r"^\s*(\d{1,9}) of \d{1,9} \w+ failed$", re.MULTILINE)
_REDUCED = re.compile(r"^\s*reduced from .*", re.MULTILINE)


def chapter(case: CaseRecord) -> str:
    return case.requirement.partition(".")[0]


def is_about_speed(case: CaseRecord) -> bool:
    """A timing, or a check that the library takes its fast path."""
    return case.requirement.startswith(("performance.", "gemm.route."))


def tries_inputs(case: CaseRecord) -> bool:
    """Whether its problems count among the inputs whose answers were checked."""
    return chapter(case) in SEARCHING and not is_about_speed(case)


def sizes_in(*problems: str) -> list[Size]:
    found = filter(None, map(_SIZE.search, problems))
    return [(int(one[1]), int(one[2]), int(one[3])) for one in found]


def key(case: CaseRecord) -> str:
    """The id of a case, less its device's, which depends on what else was in the run."""
    return case.id.replace(f"/{case.device}", "", 1)


def in_order(found: Iterable[str | None], usual: Sequence[str] = ()) -> list[str]:
    """Each name once: the usual ones in their order, then the rest as they came."""
    names = dict.fromkeys(name for name in found if name)
    return [name for name in usual if name in names] + [n for n in names if n not in usual]


def began(results: Results) -> datetime:
    try:
        moment = datetime.fromisoformat(results.date)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return UNDATED


def digest(value: object, length: int = 6) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:length]


@dataclass(frozen=True, eq=False)
class Failure:
    """One cause, as one case met it."""

    run: Run
    case: CaseRecord
    finding: Finding
    rated: bool
    """False if the file has no finding for the case, so that this one is made up from the case."""
    alone: bool
    """Whether the case has no other cause. Only then are its message and count this one's."""

    @cached_property
    def cause(self) -> str:
        """The name of the finding's page. Windows reserves some short ones."""
        id = self.finding.id
        return id if is_file_name(id) and id[4:] else digest(id, 10)

    @cached_property
    def _sightings(self) -> list[Sighting]:
        return [one for one in self.case.findings if one.finding == self.finding.id]

    @cached_property
    def spoiled(self) -> int | None:
        """How many of the case's inputs this cause made fail, if the file can tell."""
        counts = [one.spoiled for one in self._sightings]
        if counts and None not in counts:
            return sum(filter(None, counts))
        if not self.alone:
            return None
        told = _COUNT.search(self.case.message)
        return int(told[1]) if told else sum(x >= 0 for x in self.case.failed) or None

    @property
    def message(self) -> str:
        """What this cause did in this case. Empty if the file tells only of another there."""
        if self.alone and self.case.message:
            return self.case.message
        told: list[Sighting | Finding] = [*self._sightings]
        if self.finding.repeat and self.finding.repeat == self.case.repeat:
            told.append(self.finding)
        return next((f"{one.problem}\n{one.message}".strip() for one in told if one.message), "")

    @property
    def sizes(self) -> list[Size]:
        """At which this cause was seen to fail here."""
        found = [size for one in self._sightings for size in one.sizes]
        problems = [failure.problem for one in self._sightings for failure in one.failures]
        if self.alone:
            problems += [self.case.message.partition("\n")[0], *_REDUCED.findall(self.case.message)]
        return found + sizes_in(*problems)


@dataclass(frozen=True, eq=False)
class Run:
    results: Results
    device: DeviceRecord
    cases: Sequence[CaseRecord]
    upstream: Mapping[str, str]
    """The id of each upstream bug that any file of the site has, by title."""

    @property
    def began(self) -> datetime | None:
        return None if (moment := began(self.results)) == UNDATED else moment

    @property
    def day(self) -> str:
        return self.began.date().isoformat() if self.began else "undated"

    @property
    def caveat(self) -> str:
        """What a reader must know about its repeat commands."""
        told = "It needs the xconform that wrote these results: a later one draws other inputs."
        return told if self.results.format < FORMAT else ""

    @property
    def narrowed(self) -> bool:
        return any(self.results.selection.values())

    @property
    def shapes(self) -> list[str]:
        return self.results.selection.get("shape", [])

    def is_as_deep_as(self, other: Run) -> bool:
        """Whether a case gets as much here as it gets there."""
        level = self.results.level == "full" or other.results.level == "quick"
        return level and self.shapes == other.shapes

    def has_software_of(self, other: Run) -> bool:
        """A run lists only the packages that it needed."""
        theirs = other.device.versions
        return all(theirs.get(name, own) == own for name, own in self.device.versions.items())

    @cached_property
    def by_key(self) -> dict[str, CaseRecord]:
        return {key(case): case for case in self.cases}

    @cached_property
    def failures(self) -> list[Failure]:
        met = defaultdict(list)
        for finding in self.results.findings:
            for id in finding.cases:
                met[id].append(finding)
        found = []
        for case in (case for case in self.cases if case.status in FAILURES):
            own = met.get(case.id) or list(self._made_up(case))
            found += [Failure(self, case, one, case.id in met, len(own) == 1) for one in own]
        return found

    @cached_property
    def failures_by_cause(self) -> dict[str, list[Failure]]:
        found = defaultdict(list)
        for one in self.failures:
            found[one.cause].append(one)
        return found

    @cached_property
    def inputs(self) -> Counter[tuple[str | None, str | None]]:
        """How many had their answers checked, by kernel and dtype."""
        found: Counter[tuple[str | None, str | None]] = Counter()
        for case in self.cases:
            if case.problems and case.status in ("pass", *FAILURES) and tries_inputs(case):
                found[case.kernel, case.dtype] += case.problems
        return found

    def _made_up(self, case: CaseRecord) -> Iterator[Finding]:
        """Format 1 names known bugs by title. Other failures go together by what was checked."""
        upstream = bool(case.known and not case.baselined)
        titles = (case.known or "").split("; ") if upstream else [case.known or ""]
        # The message of a case with several causes tells of only one, and not of which.
        message = "" if titles[1:] else case.message
        heading, _, rest = message.partition("\n")
        for title in titles:
            same = (id for name, id in self.upstream.items() if name and title.startswith(name))
            where = f"{case.kernel or 'The device'} fails {case.requirement}"
            yield Finding(
                id=next(same, None) or digest(title or where, 10),
                title=title or f"{where} ({subject(case.requirement)})",
                effect=SLOW if is_about_speed(case) and case.status in ("fail", "flaky") else "",
                reach="ordinary",
                known=title or None,
                link=None if titles[1:] else case.link,
                baselined=case.baselined,
                upstream=upstream,
                device=case.device,
                kernel=case.kernel,
                problem=heading.partition("] ")[2],
                message=rest if "]" in heading else message,
                repeat=case.repeat,
            )
