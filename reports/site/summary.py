"""What a row of the first screen says in words: each finding once, and how narrow it is."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xconform.reports.site import speeds
from xconform.reports.site.causes import Cause
from xconform.reports.site.text import clip
from xconform.reports.site.verdicts import Verdict
from xconform.reports.site.wording import FAILING, IDLE, KINDS, counted


@dataclass(frozen=True)
class Line:
    cause: Cause
    topics: list[str]
    """The dtypes and operations in which it was met."""
    suspected: list[str]


def lines(answers: Mapping[str, Verdict]) -> dict[str, list[Line]]:
    """By kind, worst first."""
    seen: dict[Cause, list[str]] = defaultdict(list)
    suspected: dict[Cause, list[str]] = defaultdict(list)
    for topic, answer in answers.items():
        for cause in (*answer.causes, *(answer.speed.causes if answer.speed else ())):
            seen[cause].append(topic)
        for cause in answer.suspects:
            suspected[cause].append(topic)
    found: dict[str, list[Line]] = {kind: [] for kind in FAILING}
    for cause in sorted(seen, key=lambda cause: cause.rank):
        topics = [topic for topic in seen[cause] if topic != "speed"] or seen[cause]
        found[cause.kind].append(Line(cause, topics, suspected[cause]))
    return {kind: own for kind, own in found.items() if own}


def by_kind(answers: Mapping[str, Verdict]) -> dict[str, list[str]]:
    """The topics of each kind. A slow dtype is there twice, as its answers have a kind too."""
    found: dict[str, list[str]] = {kind: [] for kind in KINDS}
    for topic, answer in answers.items():
        if answer.is_slow:
            found["slow"].append(topic)
        # The speed of the whole device is named only where no dtype has said that it is slow.
        if not (topic == "speed" and answer.kind == "slow" and found["slow"]):
            found[answer.kind].append(topic)
    return found


def idle(answers: Mapping[str, Verdict]) -> list[tuple[tuple[str, str, str], list[str]]]:
    """The topics in which nothing ran, gathered by their kind, sentence and first reason."""
    found = defaultdict(list)
    for topic, answer in answers.items():
        if answer.kind in IDLE and not answer.speed:
            reason = next((case.message for case in answer.cases if case.message), "")
            found[answer.kind, answer.sentence, reason].append(topic)
    return list(found.items())


def extent(cause: Cause, dtypes: Sequence[str] = ()) -> str:
    """How often it failed, or by how much it is slow. Only its own failures are counted."""
    if cause.is_slow and (worst := speeds.worst_loss(cause, dtypes)):
        against = f" than {clip(worst.against, 80)}" if worst.against else ""
        factor = 1 / worst.ratio
        return f"up to {factor:,.{int(factor < 10)}f} times slower{against}"
    spoiled, checked, exact = cause.share(dtypes)
    if not 0 < spoiled <= checked:
        own = [case for case in cause.cases if case.dtype in dtypes] or cause.cases
        return f"fails {counted(len(own), 'check')}"
    return f"{'' if exact else 'at least '}{spoiled:,} of {counted(checked, 'input')} failed"
