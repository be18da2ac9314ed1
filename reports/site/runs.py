"""One device's part of a run, and the failures in it."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from xconform.reports.model.effects import SLOW
from xconform.reports.model.results import FAILURES, CaseRecord, DeviceRecord, Finding, Results
from xconform.reports.site.text import is_file_name
from xconform.reports.site.wording import subject

Reach = Literal["ordinary", "unrated", "edge"]
UNDATED = datetime.min.replace(tzinfo=UTC)


def chapter(case: CaseRecord) -> str:
    return case.requirement.partition(".")[0]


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

    @cached_property
    def cause(self) -> str:
        """The name of the finding's page. Windows reserves some short ones."""
        id = self.finding.id
        return id if is_file_name(id) and id[4:] else digest(id, 10)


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
        return [
            Failure(self, case, finding, case.id in met)
            for case in self.cases
            if case.status in FAILURES
            for finding in met.get(case.id) or self._made_up(case)
        ]

    def _made_up(self, case: CaseRecord) -> Iterator[Finding]:
        """Format 1 names known bugs by title. Other failures go together by what was checked."""
        upstream = bool(case.known and not case.baselined)
        titles = (case.known or "").split("; ") if upstream else [case.known or ""]
        heading, _, rest = case.message.partition("\n")
        for title in titles:
            same = (id for name, id in self.upstream.items() if name and title.startswith(name))
            where = f"{case.kernel or 'The device'} fails {case.requirement}"
            yield Finding(
                id=next(same, None) or digest(title or where, 10),
                title=title or f"{where} ({subject(case.requirement)})",
                effect=SLOW if chapter(case) == "performance" else "",
                reach="ordinary",
                known=title or None,
                link=None if titles[1:] else case.link,
                baselined=case.baselined,
                upstream=upstream,
                device=case.device,
                kernel=case.kernel,
                # The message of a case with several causes tells of only one.
                problem="" if titles[1:] else heading.partition("] ")[2],
                message=case.message if titles[1:] or "]" not in heading else rest,
                repeat=case.repeat,
            )
