"""A verdict as Markdown, for a pull request or a GitHub step summary."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from xconform.reports.gate.changes import Change, Judgement, Kind
from xconform.reports.gate.terminal import some, tally
from xconform.reports.model.files import blaming
from xconform.reports.model.results import CaseRecord

# GitHub takes comments of up to 65,536 characters.
_MOST_ROWS = 20
_LONGEST_SECTION = 4000


def verdict(found: Judgement, cases: Sequence[CaseRecord]) -> str:
    reasons = found.reasons()
    points = [f"- **{escape(reason)}**" for reason in reasons[:_MOST_ROWS]]
    told = [*found.reservations, tally(cases), *found.remarks[:_MOST_ROWS]]
    points += [f"- {escape(text)}" for text in told]
    parts = [f"## xconform: {'red' if reasons else 'green'}", "\n".join(points)]
    for kind, changes in found.sections().items():
        parts += _section(kind, changes)
    return "\n\n".join(parts) + "\n"


def add_to_step_summary(found: Judgement, cases: Sequence[CaseRecord]) -> None:
    """Does nothing outside GitHub Actions."""
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        path = Path(name)
        with blaming(path, "cannot be written"), path.open("a", encoding="utf-8") as summary:
            summary.write(f"\n{verdict(found, cases)}")


def _section(kind: Kind, changes: Sequence[Change]) -> Iterator[str]:
    rows = [
        "| Finding | Proof, and cases |" if changes[0].finding else "| Where | What |",
        "|---|---|",
    ]
    for change in changes[:_MOST_ROWS]:
        if sum(map(len, rows)) < _LONGEST_SECTION:
            rows.append(f"| {escape(change.subject)} | {escape(_what(change))} |")
    heading = f"{kind.heading} ({len(changes)})"
    yield f"### {heading}" if kind.red else f"<details><summary>{heading}</summary>"
    yield "\n".join(rows)
    if more := len(changes) - len(rows[2:]):
        yield f"And {more} more."
    if kind.red and (finding := changes[0].finding) and finding.repeat:
        yield f"To repeat the first:\n\n    {' '.join(finding.repeat[:1000].splitlines())}"
    if not kind.red:
        yield "</details>"


def _what(change: Change) -> str:
    if not (finding := change.finding):
        return change.detail
    proof = ": ".join(filter(None, [finding.problem, finding.message.partition("\n")[0]]))
    return "; ".join(filter(None, [change.detail, proof, some(finding.cases, 2)]))


def escape(text: str) -> str:
    """One line that stays text: no markup, no HTML, and no mention of anyone."""
    line = "".join(c if c.isprintable() else " " for c in text[:300]).strip()
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace("@", "@&#8203;")
    return re.sub(r"[][\\`*_|~$#{}]", r"\\\g<0>", line) + "..." * (len(text) > 300)
