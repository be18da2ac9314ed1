"""Matrices and verdicts as plain text of at most 100 columns. Only commands are left unbroken."""

import re
import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tabulate import tabulate

from xconform.reports.gate.changes import Change, Judgement, Kind, cause, counted
from xconform.reports.model.results import DTYPES, CaseRecord, DeviceRecord, Results

WIDTH = 100
_TOLD_IN_FULL = 6
_MOST_LISTED = 20
_MOST_LINES = 14  # of one message
_CELLS = {
    "pass": "ok",
    "unsupported": "-",
    "inconclusive": "?",
    "timeout": "HANG",
    "not-run": "UNRUN",
}
_LEGEND = "ok pass   - unsupported   ? inconclusive   known: a failure that is expected"


def matrices(results: Results) -> str:
    parts = [part for device in results.devices for part in _matrices(results, device)]
    return "\n\n".join([*parts, _LEGEND] if results.cases else parts)


def verdict(found: Judgement, cases: Sequence[CaseRecord], advice: Iterable[str] = ()) -> str:
    """What needs no action, then what failed, then the verdict and what to do next."""
    parts = [*_without_verdict(cases, "inconclusive"), *_without_verdict(cases, "not-run")]
    parts += _absent_bugs(cases)
    sections = found.sections()
    for kind in sorted(sections, key=lambda kind: (kind.red, kind is Kind.FAILURE)):
        changes = sections[kind]
        tell = _failures if changes[0].case else _by_detail
        parts.append(f"{kind.heading} ({len(changes)}):\n" + "\n".join(tell(changes)))
    lines = [*found.remarks, tally(cases), *(f"RED: {reason}" for reason in found.reasons())]
    lines += [] if found.reasons() else ["GREEN"]
    return "\n\n".join([*parts, "\n".join([*map(wrap, lines), *advice])])


def next_steps(
    found: Judgement, results: Sequence[Path], baselines: Sequence[str]
) -> Iterator[str]:
    """`results` are the files that hold the run, and `baselines` the values of --baseline."""
    named = shlex.join(map(str, results)) or "results.json"
    first = "" if results else ", run with --results=results.json and then"
    if not found.reasons():
        yield f"To publish{first}: xconform report {named} --out site"
    if any(change.case for change in found.changes):
        yield "Next: run a repeat command above; add --pdb to stop in the failure."
    if any(change.kind.red for change in found.changes) and not found.objections:
        *lower, top = [name.strip() for name in ",".join(baselines).split(",")]
        words = [f"--out={top or 'baseline.toml'}", *(f"--baseline={name}" for name in lower)]
        yield f"To accept this as it is{first}:\n  xconform baseline {named} {shlex.join(words)}"


def tally(cases: Sequence[CaseRecord]) -> str:
    counts = Counter("known" if case.known else case.status for case in cases)
    listed = ", ".join(f"{n} {status}" for status, n in counts.most_common()) or "no cases"
    return f"{listed}; {counted(sum(case.problems for case in cases), 'problem')} checked"


def wrap(text: str, margin: str = "") -> str:
    """`text` within the width, with control characters from a backend's message made harmless."""
    lines = [_printable(line[:1000]) for line in text.splitlines()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["  ..."]
    filler = textwrap.TextWrapper(WIDTH, margin, margin + "    ", break_on_hyphens=False)
    return "\n".join(map(filler.fill, lines))


def _printable(line: str) -> str:
    return "".join(c if c.isprintable() else " " for c in line)


def _matrices(results: Results, device: DeviceRecord) -> Iterator[str]:
    marks = [device.driver, "stand-in" * device.stand_in, "software" * (device.kind == "software")]
    marks.append("emulated streams" * (device.streams == "emulated"))
    yield wrap(", ".join(filter(None, [f"{device.id}: {device.name}", *marks])))
    by_kernel = defaultdict(list)
    for case in results.cases:
        if case.device == device.id:
            by_kernel[case.kernel].append(case)
    for kernel, cases in sorted(by_kernel.items(), key=lambda pair: pair[0] is None):
        title = f"{device.id} {kernel or '(any kernel)'}"
        reached = {case.requirement for case in cases if case.status != "not-run"}
        if all(case.status == "unsupported" for case in cases):
            yield wrap(f"{title}: unsupported: {cases[0].message}")
        elif reached:
            yield _matrix(title, [case for case in cases if case.requirement in reached])


def _matrix(title: str, cases: Sequence[CaseRecord]) -> str:
    cells = {(case.requirement, case.dtype or "any"): _cell(case) for case in cases}
    taken = {column for (_, column), cell in cells.items() if cell != "-" or column == "any"}
    columns = [d for d in DTYPES if d in taken] + sorted(taken.difference(DTYPES))
    if idle := [d for d in DTYPES if d not in taken and any(d == c for _, c in cells)]:
        title += f" (unsupported: {', '.join(idle)})"
    rows = [
        [requirement, *(cells.get((requirement, column), "") for column in columns)]
        for requirement in dict.fromkeys(r for r, column in cells if column in taken)
    ]
    # As a row, the heading is not padded, which leaves room for nine columns.
    table = tabulate([["", *columns], *rows], tablefmt="plain", disable_numparse=True)
    return f"{wrap(title)}\n{table}"


def _cell(case: CaseRecord) -> str:
    return "known" if case.known else _CELLS.get(case.status, case.status.upper())


def _without_verdict(cases: Sequence[CaseRecord], status: str) -> Iterator[str]:
    unended = "the run ended before them"
    changes = [Change(Kind.LOST, c.id, c.message or unended) for c in cases if c.status == status]
    if changes:
        heading = status.replace("-", " ").capitalize()
        yield "\n".join([f"{heading} ({len(changes)}):", *_by_detail(changes)])


def _absent_bugs(cases: Sequence[CaseRecord]) -> Iterator[str]:
    shown = "\n".join({case.known for case in cases if case.known})
    if gone := sorted(r for r in {r for case in cases for r in case.fixed} if r not in shown):
        yield "\n".join(["Known bugs that did not show here:", *(wrap(r, "  ") for r in gone)])


def _by_detail(changes: Sequence[Change]) -> Iterator[str]:
    """Each detail once, with what it is true of."""
    groups = defaultdict(list)
    for change in changes:
        groups[change.detail].append(change.subject)
    for detail, subjects in list(groups.items())[:_MOST_LISTED]:
        if len(subjects) == 1:
            yield wrap(f"{subjects[0]}: {detail}", "  ")
        else:
            yield wrap(detail, "  ") + "\n" + wrap(_some(subjects), "    ")
    if rest := sum(map(len, list(groups.values())[_MOST_LISTED:])):
        yield f"  and {rest} more"


def _failures(changes: Sequence[Change]) -> Iterator[str]:
    """The first failure of each cause in full, and the ids of the others."""
    groups: dict[tuple[object, ...], list[tuple[Change, CaseRecord]]] = defaultdict(list)
    for change in changes:
        if case := change.case:
            groups[case.device, case.kernel, case.status, _symptom(case)].append((change, case))
    # Wrong answers are told in many ways, which must not crowd out a crash.
    ranked = sorted(groups.values(), key=lambda group: group[0][1].status == "fail")
    for (change, case), *others in ranked[:_TOLD_IN_FULL]:
        message, _, reproducer = case.message.partition("\n  reproducer: ")
        yield "\n" + wrap(f"{case.status.upper()}: {message or case.id}")
        if reproducer:
            yield f"  reproducer: {_printable(reproducer)}"
        if context := change.detail.removeprefix(f"{case.status}: {cause(case)}"):
            yield wrap(context.strip(), "  ")
        yield f"  repeat: {_printable(case.repeat)}" if case.repeat else f"  case: {case.id}"
        if others:
            yield wrap(f"alike: {_some([other.subject for other, _ in others])}", "  ")
    if rest := [change.subject for group in ranked[_TOLD_IN_FULL:] for change, _ in group]:
        yield "\n" + wrap(f"And with other symptoms: {_some(rest, _MOST_LISTED)}")


def _symptom(case: CaseRecord) -> str:
    """The cause, less the figures and places that differ from one problem to the next."""
    text = cause(case)
    if case.requirement.startswith("performance."):  # every slow path reads alike
        return case.requirement
    return "wrong" if "elements wrong" in text else re.sub(r"-?\d[\d.e+-]*", "", text)


def _some(subjects: Sequence[str], most: int = 6) -> str:
    more = f" and {len(subjects) - most} more" if len(subjects) > most else ""
    return ", ".join(subjects[:most]) + more
