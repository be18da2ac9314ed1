"""The matrix and the summary of a run, as plain text of at most 100 columns."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from xconform.reports import gate
from xconform.reports.results import FAILURES, CaseRecord, DeviceRecord, Results

WIDTH = 100
_TOLD_IN_FULL = 8
_CELLS = {
    "pass": "ok",
    "unsupported": "-",
    "inconclusive": "?",
    "timeout": "HANG",
    "not-run": "UNRUN",
}
_LEGEND = "ok pass   - unsupported   ? inconclusive   known: a failure that is expected"


def summary(results: Results) -> str:
    """The matrices, then what failed and what to do next."""
    parts = [part for device in results.devices for part in _matrices(results, device)]
    parts += [_LEGEND, *map(wrap, results.notes), *_known(results.cases), *_failures(results.cases)]
    return "\n\n".join([*parts, _verdict(results)])


def wrap(text: str) -> str:
    """`text` within the width, with control characters from a backend's message made harmless."""
    lines = ("".join(c if c.isprintable() else "?" for c in line) for line in text.splitlines())
    return "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="    ") for line in lines)


def _matrices(results: Results, device: DeviceRecord) -> Iterable[str]:
    marks = [device.driver, "stand-in" * device.stand_in, "software" * (device.kind == "software")]
    marks.append("emulated streams" * (device.streams == "emulated"))
    yield wrap(", ".join(filter(None, [f"{device.id}: {device.name}", *marks])))
    by_kernel = defaultdict(list)
    for case in results.cases:
        if case.device == device.id:
            by_kernel[case.kernel].append(case)
    for kernel, cases in sorted(by_kernel.items(), key=lambda pair: pair[0] is None):
        title = f"{device.id} {kernel or '(any kernel)'}"
        if all(case.status == "unsupported" for case in cases):
            yield wrap(f"{title}: unsupported: {cases[0].message}")
        else:
            yield _matrix(title, cases)


def _matrix(title: str, cases: Sequence[CaseRecord]) -> str:
    cells = {(case.requirement, case.dtype or "any"): _cell(case) for case in cases}
    widest = Counter(requirement for requirement, _ in cells).most_common(1)[0][0]
    columns = list(dict.fromkeys([d for r, d in cells if r == widest] + [d for _, d in cells]))
    rows = [
        [requirement, *(cells.get((requirement, column), "") for column in columns)]
        for requirement in dict.fromkeys(requirement for requirement, _ in cells)
    ]
    return tabulate(rows, [textwrap.shorten(wrap(title), 34, placeholder="..."), *columns])


def _cell(case: CaseRecord) -> str:
    return "known" if case.known else _CELLS.get(case.status, case.status.upper())


def _known(cases: Sequence[CaseRecord]) -> Iterable[str]:
    reasons = Counter(reason for case in cases if case.known for reason in case.known.split("; "))
    if reasons:
        lines = (wrap(f"  {reason} ({count} cases)") for reason, count in reasons.most_common(20))
        yield "\n".join(["Known failures:", *lines])
    if gone := sorted({reason for case in cases for reason in case.fixed} - set(reasons)):
        yield "\n".join(["Known bugs that did not show here:", *(wrap(f"  {r}") for r in gone)])


def _failures(cases: Sequence[CaseRecord]) -> Iterable[str]:
    """One failure of each requirement in full, and the ids of the rest."""
    failed = [case for case in cases if case.status in FAILURES and not case.known]
    firsts = {case.requirement: case for case in reversed(failed)}
    told = [case for case in failed if firsts[case.requirement] is case][:_TOLD_IN_FULL]
    for case in told:
        yield f"{case.status.upper()}: {wrap(case.message)}\n  repeat: {case.repeat}"
    if len(failed) > len(told):
        yield f"{len(failed) - len(told)} more failures are marked in the matrix."


def _verdict(results: Results) -> str:
    counts = Counter("known" if case.known else case.status for case in results.cases)
    problems = sum(case.problems for case in results.cases)
    lines = [", ".join(f"{n} {status}" for status, n in counts.items()) + f"; {problems} problems"]
    if objections := gate.objections(results):
        lines += [f"RED: {objection}" for objection in objections]
        lines.append(
            "Next: run a repeat command above (-n0 for a debugger). To accept these failures, "
            "run with --results=FILE.json, then: xconform baseline FILE.json --out baseline.toml"
        )
    else:
        lines.append(
            "GREEN. To publish, run with --results=R.json, then: xconform report R.json --out site"
        )
    return wrap("\n".join(lines))
