"""What each badge says."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from xconform.reports.model.results import DTYPES
from xconform.reports.site.entries import Entry
from xconform.reports.site.text import clip
from xconform.reports.site.verdicts import Kind, Verdict

_COUNTED: dict[Kind, str] = {
    "yes": "yes",
    "partial": "so far",
    "except": "with exceptions",
    "no": "no",
}


@dataclass(frozen=True)
class Badge:
    label: str
    message: str
    kind: Kind


def badges(entry: Entry, answers: Mapping[str, Verdict]) -> dict[str, Badge]:
    """By file name: one for the device, and one for each dtype."""
    # A badge travels without its page, so it carries the page's warnings.
    warnings = [m for m in entry.marks if m in ("stand-in", "software", "reference kernels")]
    name = clip(entry.device.name, 32) + (f" ({', '.join(warnings)})" if warnings else "")
    found = {f"{entry.slug}.svg": _overall(entry, name, Counter(answers[d].kind for d in DTYPES))}
    for dtype in DTYPES:
        answer = answers[dtype]
        message = answer.word.lower()
        if answer.kind not in ("yes", "untested"):
            message += f"{' ' if answer.kind == 'except' else ': '}{clip(answer.detail, 60)}"
        found[f"{entry.slug}.{dtype}.svg"] = Badge(f"{dtype} on {name}", message, answer.kind)
    return found


def _overall(entry: Entry, name: str, counts: Counter[Kind]) -> Badge:
    if not (kinds := [kind for kind in _COUNTED if counts[kind]]):
        return Badge(name, "untested", "untested")
    parts = [f"{counts[kind]} {_COUNTED[kind]}" for kind in kinds]
    parts += entry.doubts
    return Badge(name, f"dtypes: {', '.join(parts)}", kinds[-1])
