"""Gathers what the cases of a run have met into its findings."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from xconform.reports.model.conditions import implies, telling
from xconform.reports.model.effects import EFFECTS, family
from xconform.reports.model.results import DTYPES, CaseRecord, Finding, Sighting


def finding_id(device: str, kernel: str | None, effect: str, when: Iterable[str]) -> str:
    """The same in every worker, shard and run that learns the same conditions."""
    key = repr((device, kernel, family(effect), sorted(telling(when))))
    return hashlib.sha256(key.encode()).hexdigest()[:10]


def gathered(reported: Iterable[Finding], cases: Sequence[CaseRecord]) -> list[Finding]:
    """One finding for each id, with its cases. One that lies inside another becomes part of it."""
    first: dict[tuple[str, str], Finding] = {}
    dtypes: dict[tuple[str, str], set[str]] = defaultdict(set)
    for finding in reported:
        kept = first.setdefault(key := (finding.device, finding.id), replace(finding))
        kept.reach = "ordinary" if "ordinary" in (kept.reach, finding.reach) else "edge"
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


def _wider(cases: Sequence[CaseRecord]) -> dict[tuple[str, str | None, str], str]:
    groups: dict[tuple[str, str | None, object], dict[str, Sighting]] = defaultdict(dict)
    for case in cases:
        for one in (one for one in case.findings if one.confirmed):
            groups[case.device, case.dtype, (one.kernel, family(one.effect))][one.finding] = one
    wider = {}
    for (device, dtype, _), group in groups.items():
        widest: list[Sighting] = []
        for one in sorted(group.values(), key=lambda one: (len(one.when), one.finding)):
            if home := next((x for x in widest[:50] if implies(one.when, x.when)), None):
                wider[device, dtype, one.finding] = home.finding
            else:
                widest.append(one)
    return wider


def title(dtypes: Sequence[str], when: Sequence[str]) -> str:
    return ", ".join(filter(None, [listed(dtypes), *(telling(when) or when or ["any product"])]))


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def in_order(dtypes: Iterable[str]) -> list[str]:
    return sorted(dtypes, key=lambda dtype: (_place(dtype, DTYPES), dtype))


def _place(word: str, words: Sequence[str]) -> int:
    return words.index(word) if word in words else len(words)
