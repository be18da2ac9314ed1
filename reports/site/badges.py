"""What each badge says."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from xconform.reports.model.results import DTYPES
from xconform.reports.site.entries import Entry
from xconform.reports.site.text import clip, is_file_name
from xconform.reports.site.verdicts import Verdict, is_dtype
from xconform.reports.site.wording import KINDS, counted

_COUNTED = {
    "ordinary": "wrong or failing in ordinary use",
    "unrated": "that may be wrong or fail",
    "slow": "slow",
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
    dtypes = {d: one for d, one in answers.items() if is_dtype(d)}
    found = {f"{entry.slug}.svg": _overall(entry, name, Counter(map(_kind, dtypes.values())))}
    for dtype, answer in dtypes.items():
        if dtype in DTYPES or is_file_name(dtype):
            message = _message(answer)
            if entry.doubts and answer.kind in _COUNTED:
                message += f" ({entry.doubts[0]} run)"
            found[f"{entry.slug}.{dtype}.svg"] = Badge(f"{dtype} on {name}", message, _kind(answer))
    return found


def _kind(answer: Verdict) -> str:
    """A badge has one colour, so a dtype is shown as slow only if nothing worse is to be said."""
    return "slow" if answer.is_slow and answer.kind not in ("ordinary", "unrated") else answer.kind


def _message(answer: Verdict) -> str:
    if answer.kind == "ordinary":
        return answer.phrase
    told = KINDS[answer.kind].name.lower()
    if answer.kind == "unrated":
        return f"{told} in ordinary use"
    if answer.is_slow:
        others = {"edge": "fails only in edge cases", "fine": "no wrong answer"}
        return f"slow; {others.get(answer.kind, told)}"
    if answer.kind == "fine":
        tried = (answer.inputs, "input") if answer.inputs else (answer.checks, "check")
        return f"right on {counted(*tried)}"
    return told


def _overall(entry: Entry, name: str, counts: Counter[str]) -> Badge:
    if not (kinds := [kind for kind in _COUNTED if counts[kind]]):
        return Badge(name, "untested", "untested")
    parts = [f"{counts[kind]} {_COUNTED[kind]}" for kind in kinds]
    parts += [f"{mark} run" for mark in entry.doubts]
    return Badge(name, f"dtypes: {', '.join(parts)}", kinds[0])
