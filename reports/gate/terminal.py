"""Matrices and verdicts as plain text of at most 100 columns. Only commands are left unbroken."""

import re
import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tabulate import tabulate

from xconform.reports.gate.changes import Change, Judgement, Kind, counted
from xconform.reports.model.effects import WRONG
from xconform.reports.model.findings import in_order
from xconform.reports.model.results import (
    DTYPES,
    EVERY_PROBLEM,
    CaseRecord,
    Coverage,
    DeviceRecord,
    KernelRecord,
    Results,
)

WIDTH = 100
_TOLD_IN_FULL = 8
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


def overview(results: Results) -> str:
    """For each device what ran, and a line for each kernel with how its dtypes stand."""
    lines = []
    for device in results.devices:
        cases = [case for case in results.cases if case.device == device.id]
        lines.append(_heading(device) + f"; {sum(case.seconds for case in cases):.0f} s in cases")
        by_kernel: dict[str, dict[str, list[CaseRecord]]] = defaultdict(lambda: defaultdict(list))
        for case in cases:
            if case.dtype or (not case.kernel and case.requirement.startswith("stream.")):
                column = case.dtype or case.requirement.partition(".")[0]
                by_kernel[case.kernel or "device"][column].append(case)
        untested = defaultdict(list)
        for kernel, columns in by_kernel.items():
            states = defaultdict(list)
            for column in in_order(columns):
                if (state := _state(columns[column])) == "-":
                    untested[kernel].append(column)
                else:
                    states[state].append(column)
            told = "   ".join(f"{state}: {' '.join(names)}" for state, names in states.items())
            lines += [f"  {kernel:<8} {told}"] if told else []
        if untested:
            told = "; ".join(f"{kernel} {' '.join(names)}" for kernel, names in untested.items())
            lines.append(f"  not tested: {told} (-v says why)")
        lines += declined(device)
        lines += coverage(device)
    return "\n".join(map(wrap, lines))


def declined(device: DeviceRecord) -> Iterator[str]:
    """For each kernel, the products of which its library has declined some options."""
    for name, kernel in device.kernels.items():
        partly = (key for key, x in kernel.declined.items() if x and EVERY_PROBLEM not in x)
        if told := ", ".join(
            sorted(key.removeprefix("dense/").replace("/", " ") for key in partly)
        ):
            yield f"  {name} declined some options in: {told} (-v says which)"


def _declined_in_full(title: str, kernel: KernelRecord) -> str:
    lines = [f"{title}: the library declined"]
    for key, found in sorted(kernel.declined.items()):
        by_words = defaultdict(list)
        for options, words in found.items():
            by_words[words].append(options)
        told = (
            f"{key.replace('/', ' ')}: {'; '.join(x)} ({words})" for words, x in by_words.items()
        )
        lines += (wrap(text, "  ") for text in told)
    return "\n".join(lines)


def coverage(device: DeviceRecord) -> Iterator[str]:
    """Of each kernel: the dense product's most usual dtypes, and each other operation's best."""
    for name, kernel in device.kernels.items():
        best: dict[str, list[Coverage]] = {}
        for key, shares in kernel.coverage.items():
            operation, _, dtype = key.partition("/")
            label = dtype if operation == "dense" else operation
            if shares and (label not in best or shares[-1].share > best[label][-1].share):
                best[label] = shares
        dense = [x for x in in_order(best) if x in ("f32", "f16", "bf16")]
        labels = [*(dense or in_order(set(best) & set(DTYPES))), *sorted(set(best) - set(DTYPES))]
        if labels:
            counts = "/".join(str(one.conditions) for one in best[labels[0]])
            told = (f"{x} {'/'.join(f'{100 * one.share:.0f}' for one in best[x])}%" for x in labels)
            yield f"  {name} met, of random triggers with {counts} conditions: {', '.join(told)}"


def _state(cases: Sequence[CaseRecord]) -> str:
    cells = set(map(_cell, cases))
    new = cells.difference(["known", *_CELLS.values()]) or "HANG" in cells
    return "FAIL" if new else next((x for x in ("UNRUN", "known", "ok", "?") if x in cells), "-")


def verdict(
    found: Judgement, cases: Sequence[CaseRecord], advice: Iterable[str] = (), verbose: bool = False
) -> str:
    """What needs no action, then what failed, then the verdict and what to do next."""
    parts = [*_without_verdict(cases, "inconclusive"), *_without_verdict(cases, "not-run")]
    sections = found.sections()
    for kind in sorted(sections, key=lambda kind: (kind.red, kind is Kind.FAILURE)):
        changes = sections[kind]
        if kind is Kind.FAILURE:
            parts += finding_lines(changes, "NEW", len(changes) if verbose else _TOLD_IN_FULL)
        elif kind is Kind.KNOWN:
            parts += finding_lines(changes, "known", len(changes)) if verbose else [_known(changes)]
        else:
            parts.append(f"{kind.heading} ({len(changes)}):\n" + "\n".join(_by_detail(changes)))
    lines = [*found.remarks, tally(cases), *(f"RED: {reason}" for reason in found.reasons())]
    if found.reasons():
        lines[:0] = (f"{text}." for text in found.reservations)
    else:
        lines.append(", but ".join(filter(None, ["GREEN", "; and ".join(found.reservations)])))
    return inert("\n\n".join([*parts, "\n".join([*map(wrap, lines), *advice])]))


def inert(text: str) -> str:
    """`text`, in which GitHub Actions will find no command."""
    return re.sub(r"(?m)((?:^|\r)[^\S\n]*:)(?=:)|(##)(?=\[)", r"\1\2 ", text)


def next_steps(
    found: Judgement, results: Sequence[Path], baselines: Sequence[str]
) -> Iterator[str]:
    """`results` are the files that hold the run, and `baselines` the values of --baseline."""
    named = shlex.join(map(str, results)) or "results.json"
    first = "" if results else ", run with --results=results.json and then"
    if not found.reasons():
        yield f"To publish{first}: xconform report {named} --out site"
    if any(change.kind.red for change in found.changes) and not found.objections:
        *lower, top = [name.strip() for name in ",".join(baselines).split(",")]
        words = [f"--out={top or 'baseline.toml'}", *(f"--baseline={name}" for name in lower)]
        yield f"To accept this as it is{first}:\n  xconform baseline {named} {shlex.join(words)}"


def tally(cases: Sequence[CaseRecord]) -> str:
    counts = Counter("known" if case.known else case.status for case in cases)
    listed = ", ".join(f"{n} {status}" for status, n in counts.most_common()) or "no cases"
    return f"{listed}; {work(cases)} checked"


def work(cases: Sequence[CaseRecord]) -> str:
    kernels = len({(case.device, crc) for case in cases for crc in case.coverage})
    problems = counted(sum(case.problems for case in cases), "problem")
    return f"{problems} on {counted(kernels, 'distinct kernel')}" if kernels else problems


def wrap(text: str, margin: str = "") -> str:
    """`text` within the width, with control characters from a backend's message made harmless."""
    lines = [_printable(line[:1000]) for line in text.splitlines()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["  ..."]
    filler = textwrap.TextWrapper(WIDTH, margin, margin + "    ", break_on_hyphens=False)
    return "\n".join(map(filler.fill, lines))


def _printable(line: str) -> str:
    return "".join(c if c.isprintable() else " " for c in line)


def _heading(device: DeviceRecord) -> str:
    versions = [f"{name} {x}" for name, x in device.versions.items() if name != "python"][:1]
    marks = [
        device.driver,
        *versions,
        "stand-in" * device.stand_in,
        "software" * (device.kind == "software"),
    ]
    marks.append("emulated streams" * (device.streams == "emulated"))
    return ", ".join(filter(None, [f"{device.id}: {device.name}", *marks]))


def _matrices(results: Results, device: DeviceRecord) -> Iterator[str]:
    yield wrap(_heading(device))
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
        if (record := device.kernels.get(kernel or "")) and any(record.declined.values()):
            yield _declined_in_full(title, record)
    if lines := list(coverage(device)):
        yield "\n".join(map(wrap, lines))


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
    reasons = {case.dtype: case.message for case in cases[::-1] if case.dtype in idle}
    lines = [wrap(f"{dtype}: {reasons[dtype]}", "  ") for dtype in idle]
    return "\n".join([wrap(title), *lines, table])


def _cell(case: CaseRecord) -> str:
    return "known" if case.known else _CELLS.get(case.status, case.status.upper())


def _without_verdict(cases: Sequence[CaseRecord], status: str) -> Iterator[str]:
    unended = "the run ended before them"
    changes = [Change(Kind.LOST, c.id, c.message or unended) for c in cases if c.status == status]
    if changes:
        heading = status.replace("-", " ").capitalize()
        yield "\n".join([f"{heading} ({len(changes)}):", *_by_detail(changes)])


def _by_detail(changes: Sequence[Change]) -> Iterator[str]:
    """Each detail once, with what it is true of."""
    groups = defaultdict(list)
    for change in changes:
        cases = change.finding and counted(len(change.finding.cases), "case")
        groups[f"{change.subject} ({cases})" if cases else change.detail].append(change.subject)
    for detail, subjects in list(groups.items())[:_MOST_LISTED]:
        if len(subjects) == 1:
            yield wrap(
                detail if detail.startswith(subjects[0]) else f"{subjects[0]}: {detail}", "  "
            )
        else:
            yield wrap(detail, "  ") + "\n" + wrap(some(subjects), "    ")
    if rest := sum(map(len, list(groups.values())[_MOST_LISTED:])):
        yield f"  and {rest} more"


def finding_lines(changes: Sequence[Change], label: str, in_full: int) -> Iterator[str]:
    margin = " " * 7
    for place, change in enumerate(changes[: in_full + _MOST_LISTED]):
        finding = change.finding
        assert finding is not None
        lines = [f"{label:<7}{wrap(change.subject, margin).lstrip()}"]
        if place < in_full:
            proof = ": ".join(filter(None, [finding.problem, finding.message]))
            spoiled = f"{counted(len(finding.cases), 'case')}: {some(finding.cases, 2)}"
            examples = {
                "reduced from": finding.reduced_from,
                "fails too:": "; ".join(finding.failing),
                "passes:": "; ".join(finding.passing),
            }
            listed = (f"{label} {text}" for label, text in examples.items() if text)
            told = (proof, *listed, change.detail, finding.link or "", spoiled)
            lines += [wrap(text, margin) for text in told if text]
            commands = {"reproducer": finding.reproducer, "repeat": finding.repeat}
            lines += [f"{margin}{name}: {_printable(x)}" for name, x in commands.items() if x]
        yield "\n".join(lines)
    if len(changes) > in_full:
        yield f"-v tells of all {len(changes)} in full"


def _known(changes: Sequence[Change]) -> str:
    findings = [change.finding for change in changes if change.finding]
    upstream = [finding for finding in findings if finding.upstream]
    told = [f"{len(findings) - len(upstream)} in the baseline"] * (len(findings) > len(upstream))
    if upstream:
        ordinary = sum(finding.reach == "ordinary" for finding in upstream)
        reach = f", {ordinary} in ordinary use" if ordinary else ", all edge cases"
        told.insert(0, counted(len(upstream), "upstream bug") + reach * bool(upstream[0].id))
    # What silently spoils a model's own products is never only a count.
    grave = (c for c in changes if c.finding and c.finding.upstream and c.finding.id)
    lines = [c.subject for c in grave if c.subject.startswith(f"{WRONG}, ordinary")]
    first = f"known  {'; '.join(told)} (-v lists them)"
    return "\n".join([first, *(wrap(line, " " * 7) for line in lines)])


def some(subjects: Sequence[str], most: int = 6) -> str:
    more = f" and {len(subjects) - most} more" if len(subjects) > most else ""
    return ", ".join(subjects[:most]) + more
