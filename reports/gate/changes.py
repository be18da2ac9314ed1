"""What the gate and `diff` find."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from textwrap import dedent
from typing import NamedTuple

from msgspec.structs import replace

from xconform.reports.model.results import CaseRecord, Finding, Results, Sighting


class Kind(Enum):
    """A heading, and whether what stands under it is red."""

    FAILURE = "New findings", True
    LOST = "Lost coverage", True
    WEAKENED = "Weakened declarations", True
    SLOWER = "Slowdowns", True
    NOISY = "Speeds that the noise leaves without a verdict", False
    ERROR = "Grown error", False
    KNOWN = "Known findings", False
    OLD = "Findings that the base had too", False
    FIXED = "Fixes", False
    DROPPED = "Failures that are no longer tested", False
    STALE = "Baseline entries that can go", False
    LIBRARY = "Library sizes", False

    def __init__(self, heading: str, red: bool) -> None:
        self.heading, self.red = heading, red


class Change(NamedTuple):
    kind: Kind
    subject: str
    """A case, a kernel and dtype, a library or a baseline's entry."""
    detail: str
    finding: Finding | None = None


@dataclass
class Judgement:
    objections: list[str] = field(default_factory=list)
    """What makes a run red as a whole."""
    changes: list[Change] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """What was not judged, and other things that a green verdict must not keep quiet."""
    reservations: list[str] = field(default_factory=list)
    """What stands in the very line of a green verdict, since it was hardly tested."""

    def sections(self) -> dict[Kind, list[Change]]:
        found = defaultdict(list)
        for change in self.changes:
            found[change.kind].append(change)
        return {kind: found[kind] for kind in Kind if kind in found}

    def reasons(self) -> list[str]:
        """Why it is red. It is green if there are none."""
        counts = [
            counted(len(some), "new finding")
            if kind is Kind.FAILURE
            else f"{kind.heading.lower()}: {len(some)}"
            for kind, some in self.sections().items()
            if kind.red
        ]
        return [*counts, *self.objections]


class Failing(NamedTuple):
    kind: Kind
    case: CaseRecord
    sighting: Sighting
    context: str = ""


def by_finding(failures: Iterable[Failing], results: Results) -> list[Change]:
    """A change for each finding. It is new if it is in any of its cases."""
    findings = {(finding.device, finding.id): finding for finding in results.findings}
    groups: dict[tuple[object, ...], list[Failing]] = defaultdict(list)
    for failing in failures:
        case, sighting = failing.case, failing.sighting
        alike = (case.device, case.kernel, case.status, failing.kind, case.known or _symptom(case))
        groups[(case.device, sighting.finding) if sighting.finding else alike].append(failing)
    changes = []
    for key, group in groups.items():
        first = next((failing for failing in group if failing.kind.red), group[0])
        ids = list(dict.fromkeys(one.case.id for one in group if one.kind is first.kind))
        finding = findings.get(key) or _made_up(first.case)  # type: ignore[arg-type]
        finding = replace(finding, cases=ids, repeat=first.case.repeat)
        changes.append(Change(first.kind, headline(finding), first.context, finding))
    order = {finding.id: place for place, finding in enumerate(results.findings)}
    return sorted(changes, key=lambda c: order.get(c.finding.id, -1) if c.finding else 0)


def _made_up(case: CaseRecord) -> Finding:
    """For a failure that names no cause. Its reach is not told."""
    title, _, message = case.message.partition("\n")
    return Finding(
        id="",
        title=case.known or title,
        effect=case.status,
        reach="ordinary",
        known=case.known,
        link=case.link,
        upstream=bool(case.known and not case.baselined),
        device=case.device,
        message=dedent(message),
    )


def headline(finding: Finding) -> str:
    reach = {"ordinary": ", ordinary use", "edge": ", edge case"}[finding.reach] * bool(finding.id)
    where = "" if finding.upstream or not finding.id else f"{finding.kernel or finding.device}, "
    return f"{finding.effect}{reach}: {where}{finding.title}"


def _symptom(case: CaseRecord) -> str:
    """The cause, less the figures and places that differ from one problem to the next."""
    text = cause(case)
    if case.requirement.startswith("performance."):  # every slow path reads alike
        return case.requirement
    return "wrong" if "elements wrong" in text else re.sub(r"-?\d[\d.e+-]*", "", text)


def cause(case: CaseRecord) -> str:
    """What went wrong, in one line. A failure's message begins with a title."""
    lines = case.message.strip().splitlines() or ["no message"]
    return lines[min(1, len(lines) - 1)].strip()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
