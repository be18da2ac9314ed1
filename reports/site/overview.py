"""The answers for all devices as one table in Markdown, for `matrix.md` and for a README."""

from collections.abc import Mapping, Sequence

from xconform.reports.gate.markdown import escape
from xconform.reports.model.results import Results
from xconform.reports.site.entries import Entry, sort_out
from xconform.reports.site.summary import by_kind
from xconform.reports.site.text import printable
from xconform.reports.site.verdicts import Verdict, topics, verdicts
from xconform.reports.site.wording import IDLE, KINDS


def of_runs(runs: Sequence[Results]) -> str:
    entries = sort_out(runs)
    asked = [topic for group in topics(entries).values() for topic in group]
    return table({entry: verdicts(entry, asked) for entry in entries})


def table(answers: Mapping[Entry, Mapping[str, Verdict]]) -> str:
    """A column for each kind of answer that some device has. What did not run is left out."""
    rows = {entry: by_kind(own) for entry, own in answers.items()}
    kinds = [x for x in KINDS if x not in IDLE and any(row[x] for row in rows.values())]
    lines = [["Device", *(f"{KINDS[kind].sign} {KINDS[kind].name}" for kind in kinds)]]
    for entry, row in rows.items():
        marks = [mark for mark in entry.marks if mark != "emulated streams"]
        if any(entry.is_carried(cause) for cause in entry.own_causes):
            marks.append("some findings on earlier software")
        about = ", ".join(filter(None, [entry.software, *marks]))
        name = f"{entry.title} ({about})" if about else entry.title
        lines.append(
            [escape(str(printable(x))) for x in (name, *(" ".join(row[x]) for x in kinds))]
        )
    head, *body = ("|" + "".join(f" {x} |" if x else " |" for x in line) for line in lines)
    return "\n".join([head, "|" + "---|" * (len(kinds) + 1), *body])
