"""What the gate and `diff` find."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from xconform.reports.model.results import CaseRecord


class Kind(Enum):
    """A heading, and whether what stands under it is red."""

    FAILURE = "New failures", True
    FLAKY = "Flaky cases", True
    LOST = "Lost coverage", True
    WEAKENED = "Weakened declarations", True
    SLOWER = "Slowdowns", True
    ERROR = "Grown error", False
    KNOWN = "Known failures", False
    OLD = "Failures that the base had too", False
    STILL_FLAKY = "Flaky cases that failed in the base too", False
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
    case: CaseRecord | None = None
    """For a failure, whose message and repeat command are worth showing."""


@dataclass
class Judgement:
    objections: list[str] = field(default_factory=list)
    """What makes a run red as a whole."""
    changes: list[Change] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """What was not judged, and other things that a green verdict must not keep quiet."""

    def sections(self) -> dict[Kind, list[Change]]:
        found = defaultdict(list)
        for change in self.changes:
            found[change.kind].append(change)
        return {kind: found[kind] for kind in Kind if kind in found}

    def reasons(self) -> list[str]:
        """Why it is red. It is green if there are none."""
        counts = [f"{k.heading.lower()}: {len(c)}" for k, c in self.sections().items() if k.red]
        return [*counts, *self.objections]


def cause(case: CaseRecord) -> str:
    """What went wrong, in one line. A failure's message begins with a title."""
    lines = case.message.strip().splitlines() or ["no message"]
    return lines[min(1, len(lines) - 1)].strip()


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
