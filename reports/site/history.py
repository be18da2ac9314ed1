"""What changed on a device from one run to the next."""

from collections.abc import Iterator
from dataclasses import dataclass

from xconform.reports.model.results import FAILURES, CaseRecord
from xconform.reports.site.entries import Entry
from xconform.reports.site.runs import Run, chapter, key
from xconform.reports.site.standing import repeats, standing

_KINDS = (
    "Newly failing",
    "Failing on inputs not checked before",
    "Declarations",
    "No longer checked",
    "Fixed",
    "Still standing, as no other version has passed the failing input",
    "Newly passing",
    "First checked",
    "Software",
)
_NEW, _FOUND, _DECLARED, _DROPPED, _FIXED, _STANDING, _PASSING, _FIRST, _SOFTWARE = _KINDS
Seen = dict[str, list[tuple[Run, CaseRecord]]]
"""By case, every earlier verdict."""


@dataclass(frozen=True)
class Step:
    run: Run
    changes: dict[str, list[str]] | None
    """Lines of text by kind of change, worst kind first. None for the first run."""


def history(entry: Entry) -> list[Step]:
    """Newest first."""
    steps: list[Step] = []
    seen: Seen = {}
    failed: set[str] = set()
    for run, failures in zip(entry.runs, standing(entry.runs), strict=True):
        failing, changes = {key(one.case) for one in failures}, None
        if steps:
            found = [*_verdicts(run, seen, failed, failing), *_facts(steps[-1].run, run)]
            for name in _dropped(run, seen):
                found.append((_DROPPED, f"{name}: {seen.pop(name)[-1][1].status} → absent"))
            by_kind = {kind: [line for k, line in found if k == kind] for kind in _KINDS}
            changes = {kind: lines for kind, lines in by_kind.items() if lines}
        for name, case in run.by_key.items() if run is not entry.runs[-1] else ():
            if case.status != "not-run":
                seen.setdefault(name, []).append((run, case))
        steps.append(Step(run, changes))
        failed = failing
    return steps[::-1]


def _verdicts(
    run: Run, seen: Seen, failed: set[str], failing: set[str]
) -> Iterator[tuple[str, str]]:
    """`failed` and `failing` are the cases whose failures stand before and after `run`."""
    for name, case in run.by_key.items():
        now, earlier = case.status, seen.get(name, [])
        was = earlier[-1][1].status if earlier else "absent"
        if name in failed:
            if now not in FAILURES:
                yield (_STANDING, name) if name in failing else (_FIXED, f"{name}: fail → {now}")
        elif not earlier:
            if now in ("pass", *FAILURES):
                yield _FIRST, f"{name}: {now}"
        elif now in FAILURES:
            passed = any(old.status == "pass" and repeats(r, old, run, case) for r, old in earlier)
            yield _NEW if passed else _FOUND, f"{name}: {was} → {now}"
        elif now == "pass" != was:
            yield _PASSING, f"{name}: {was} → {now}"
        elif was == "pass" != now and run.is_as_deep_as(earlier[-1][0]):
            yield _DROPPED, f"{name}: {was} → {now}"


def _dropped(run: Run, seen: Seen) -> list[str]:
    """Cases that `run` lacks, although its options left out nothing that they need."""
    chapters = set() if run.narrowed or not run.results.complete else set(map(chapter, run.cases))
    return [
        name
        for name, (*_, (before, case)) in sorted(seen.items())
        if name not in run.by_key and chapter(case) in chapters
        if run.is_as_deep_as(before) and not before.narrowed
    ]


def _facts(before: Run, run: Run) -> Iterator[tuple[str, str]]:
    old, new = _declared(before), _declared(run)
    for name, value in new.items():
        if (was := old.get(name, value)) != value:
            yield _DECLARED, f"{name}: {was} → {value}{' (weaker)' * (value < was)}"
    for package, version in run.device.versions.items():
        if (had := before.device.versions.get(package, version)) != version:
            yield _SOFTWARE, f"{package}: {had} → {version}"


def _declared(run: Run) -> dict[str, bool | int]:
    return {
        f"{name} {dtype} {field}": value
        for name, kernel in run.device.kernels.items()
        for dtype, fields in kernel.arithmetic.items()
        for field, value in fields.items()
    }
