"""What each badge says."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from xconform.reports.model.results import DTYPES
from xconform.reports.site.entries import Entry
from xconform.reports.site.text import clip, is_file_name
from xconform.reports.site.verdicts import OPERATIONS, OTHERS, Verdict
from xconform.reports.site.wording import KINDS

_COUNTED = {
    "ordinary": "with faults in ordinary use",
    "unrated": "with failures",
    "edge": "with edge cases only",
    "partial": "partly checked",
    "fine": "fine",
}


@dataclass(frozen=True)
class Badge:
    label: str
    message: str
    kind: str


def badges(entry: Entry, answers: Mapping[str, Verdict]) -> dict[str, Badge]:
    """By file name: one for the device, and one for each dtype."""
    # A badge travels without its page, so it carries the page's warnings.
    warnings = [m for m in entry.marks if m in ("stand-in", "software", "reference kernels")]
    name = f"{clip(entry.name, 32)} ({', '.join([clip(entry.backend, 20), *warnings])})"
    dtypes = {d: one for d, one in answers.items() if d not in (*OPERATIONS, *OTHERS)}
    found = {f"{entry.slug}.svg": _overall(entry, name, Counter(a.kind for a in dtypes.values()))}
    for dtype, answer in dtypes.items():
        if dtype in DTYPES or is_file_name(dtype):
            message = _message(answer)
            if entry.doubts and answer.kind in _COUNTED:
                message += f" ({entry.doubts[0]} run)"
            found[f"{entry.slug}.{dtype}.svg"] = Badge(f"{dtype} on {name}", message, answer.kind)
    return found


def _message(answer: Verdict) -> str:
    if answer.kind == "ordinary":
        return answer.phrase
    return "fails, " * (answer.kind == "unrated") + KINDS[answer.kind].name.lower()


def _overall(entry: Entry, name: str, counts: Counter[str]) -> Badge:
    if not (kinds := [kind for kind in _COUNTED if counts[kind]]):
        return Badge(name, "untested", "untested")
    parts = [f"{counts[kind]} {_COUNTED[kind]}" for kind in kinds]
    parts += [f"{mark} run" for mark in entry.doubts]
    return Badge(name, f"dtypes: {', '.join(parts)}", kinds[0])
