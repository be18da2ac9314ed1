"""What changed on a device from one run to the next."""

from collections.abc import Iterator
from dataclasses import dataclass

from xconform.reports.model.results import FAILURES
from xconform.reports.site.entries import Entry, Run, key

_KINDS = (
    "Newly failing",
    "Declarations",
    "No longer checked",
    "Fixed",
    "Newly passing",
    "First checked",
    "Software",
)


@dataclass(frozen=True)
class Step:
    run: Run
    changes: dict[str, list[str]] | None
    """Lines of text by kind of change, worst kind first. None for the first run."""


def history(entry: Entry) -> list[Step]:
    """Newest first. Each case is compared with the last run that had it."""
    steps = []
    seen: dict[str, str] = {}
    for before, run in zip([None, *entry.runs], entry.runs, strict=False):
        now: dict[str, str] = {key(case): case.status for case in run.cases}
        changes = None
        if before:
            gone = dict.fromkeys([] if run.narrowed else sorted(seen.keys() - now.keys()), "absent")
            found = [*_verdicts(seen, now | gone)]
            found += _facts(before, run)
            seen = {name: was for name, was in seen.items() if name not in gone}
            by_kind = {kind: [line for k, line in found if k == kind] for kind in _KINDS}
            changes = {kind: lines for kind, lines in by_kind.items() if lines}
        seen |= {name: status for name, status in now.items() if status != "not-run"}
        steps.append(Step(run, changes))
    return steps[::-1]


def _verdicts(old: dict[str, str], new: dict[str, str]) -> Iterator[tuple[str, str]]:
    for name, now in new.items():
        was = old.get(name, "absent")
        line = f"{name}: {was} → {now}"
        if name not in old and now in ("pass", *FAILURES):
            yield "First checked", f"{name}: {now}"
        elif now in FAILURES and was not in FAILURES:
            yield "Newly failing", line
        elif now == "pass" and was != "pass":
            yield "Fixed" if was in FAILURES else "Newly passing", line
        elif now not in ("pass", *FAILURES) and was in ("pass", *FAILURES):
            yield "No longer checked", line


def _facts(before: Run, run: Run) -> Iterator[tuple[str, str]]:
    old, new = _declared(before), _declared(run)
    for name, value in new.items():
        if (was := old.get(name, value)) != value:
            yield "Declarations", f"{name}: {was} → {value}{' (weaker)' * (value < was)}"
    for package, version in run.device.versions.items():
        if (had := before.device.versions.get(package, "absent")) != version:
            yield "Software", f"{package}: {had} → {version}"


def _declared(run: Run) -> dict[str, bool | int]:
    return {
        f"{name} {dtype} {field}": value
        for name, kernel in run.device.kernels.items()
        for dtype, fields in kernel.arithmetic.items()
        for field, value in fields.items()
    }
