"""Gathers what the cases of a run have met into its findings."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from xconform.reports.model.conditions import Profile, implies, positive_conditions
from xconform.reports.model.effects import EFFECTS, family
from xconform.reports.model.results import DTYPES, CaseRecord, Finding, Sighting

_HAS_A_PRODUCT = ("K >= 1", "without alpha = 0")
"""Conditions that go without saying in an operation that cannot break them."""


def finding_id(device: str, kernel: str | None, effect: str, when: Iterable[str]) -> str:
    """The same in every worker, shard and run that learns the same conditions."""
    key = repr((device, kernel, family(effect), sorted(positive_conditions(when))))
    return hashlib.sha256(key.encode()).hexdigest()[:10]


def gathered(reported: Iterable[Finding], cases: Sequence[CaseRecord]) -> list[Finding]:
    """One finding for each id, with its cases. One that lies inside another becomes part of it."""
    first: dict[tuple[str, str], Finding] = {}
    dtypes: dict[tuple[str, str], set[str]] = defaultdict(set)
    for finding in reported:
        kept = first.setdefault(key := (finding.device, finding.id), replace(finding))
        is_ordinary = "ordinary" in (kept.reach, finding.reach)
        surveys = {one.dtype: one for one in (*finding.surveys, *kept.surveys)}
        if finding.upstream and plainness(finding) < plainness(kept):
            kept = first[key] = replace(finding)
        surveys |= {one.dtype: one for one in kept.surveys}
        kept.surveys = [surveys[dtype] for dtype in in_order(surveys)]
        kept.reach = "ordinary" if is_ordinary else "edge"
        if not kept.reproducer:
            kept.reproducer, kept.script = finding.reproducer, finding.script
        dtypes[key].update(finding.dtypes)
    wider = _wider(cases)
    met: dict[tuple[str, str], dict[str, CaseRecord]] = defaultdict(dict)
    for case in (case for case in cases if case.findings):
        case.findings = [
            replace(one, finding=wider.get((case.device, case.dtype, one.finding), one.finding))
            for one in case.findings
        ]
        for one in case.findings:
            met[case.device, one.finding][case.id] = case
    found = []
    for key in (key for key in first if key in met):
        finding, own = first[key], met[key].values()
        finding.cases = [case.id for case in own]
        finding.dtypes = in_order({c.dtype for c in own if c.dtype} or dtypes[key])
        finding.title = finding.title if finding.upstream else title(finding.dtypes, finding.when)
        found.append(finding)
    return sorted(found, key=lambda one: (one.reach == "edge", _place(one.effect, EFFECTS)))


def plainness(finding: Finding) -> tuple[bool, bool, int]:
    """The least has the problem that tells most: one that was surveyed, and has few options."""
    words = [word for word in finding.problem.split() if not word.startswith("data=")]
    return not finding.surveys, not words, len(words)


def _wider(cases: Sequence[CaseRecord]) -> dict[tuple[str, str | None, str], str]:
    """By device, dtype and id: the finding whose confirmed rule holds all of that one."""
    groups: dict[tuple[str, str | None, object], dict[str, list[Sighting]]] = defaultdict(dict)
    for case in cases:
        for one in (one for one in case.findings if not one.upstream):
            group = groups[case.device, case.dtype, (one.kernel, family(one.effect))]
            own = group.setdefault(one.finding, [])
            own.insert(0 if one.confirmed else len(own), one)
    wider = {}
    for (device, dtype, _), group in groups.items():
        widest: list[Sighting] = []
        for own in sorted(group.values(), key=_breadth):
            if home := next((x for x in widest[:50] if _lies_inside(own, x.when)), None):
                wider[device, dtype, own[0].finding] = home.finding
            elif own[0].confirmed:
                widest.append(own[0])
    return wider


def _breadth(sightings: Sequence[Sighting]) -> tuple[bool, int, str]:
    """The widest is the least."""
    first = sightings[0]
    return not first.confirmed, len(first.when), first.finding


def _lies_inside(sightings: Sequence[Sighting], rule: tuple[str, ...]) -> bool:
    """By its own rule, or else by each of its failures."""
    if sightings[0].confirmed:
        return implies(sightings[0].when, tuple(x for x in rule if x not in _HAS_A_PRODUCT))
    failures = [failure for one in sightings for failure in one.failures]
    return bool(failures) and all(
        x.sizes and not x.flaky and Profile(x.sizes, frozenset(x.traits)).meets(rule)
        for x in failures
    )


def title(dtypes: Sequence[str], when: Sequence[str]) -> str:
    return ", ".join(
        filter(None, [listed(dtypes), *(positive_conditions(when) or when or ["any product"])])
    )


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def in_order(dtypes: Iterable[str]) -> list[str]:
    return sorted(dtypes, key=lambda dtype: (_place(dtype, DTYPES), dtype))


def _place(word: str, words: Sequence[str]) -> int:
    return words.index(word) if word in words else len(words)
