"""Decides whether results are green."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from xconform.reports.gate import records
from xconform.reports.gate.baseline import Baseline, Entry
from xconform.reports.gate.changes import Change, Failing, Judgement, Kind, by_finding, counted
from xconform.reports.gate.expecting import Expectations, Judged
from xconform.reports.model.results import (
    FAILURES,
    FORMAT,
    CaseRecord,
    DeviceRecord,
    Finding,
    Results,
)

_FLAGS = {"marker": "-m ", "keyword": "-k ", "path": "", "pytest": ""}
_ENOUGH = 0.9  # of its problems; a kernel that gets fewer has that said in the verdict


def judge(runs: Sequence[Results], baseline: Baseline, whole: bool = False) -> Judgement:
    """Gate runs together, and set `known` in their cases from the baseline.

    With `whole`, what passed in the baseline must have run, whatever the runs selected.
    """
    found = Judgement()
    unjudged: set[str] = set()
    for run in runs:
        name = f"{name_of(run)}: " if len(runs) > 1 else ""
        own = Judgement([], [], remarks(run))
        for device in run.devices:
            unjudged |= _judge_device(own, run, device, baseline)
        found.reservations += [name + text for text in (*reservations(run), *own.reservations)]
        found.objections += [name + text for text in objections(run)]
        found.remarks += [name + text for text in own.remarks]
        if any(other is not run and _devices(other) & _devices(run) for other in runs):
            own.changes = [c._replace(subject=name + c.subject) for c in own.changes]
        found.changes += own.changes
    unjudged.difference_update(case.id for run in runs for case in run.cases)
    account_for(found, len(unjudged), whole)
    _miss_devices(found, runs, baseline, whole)
    return found


def objections(results: Results) -> list[str]:
    """Each reason why a run is red, whatever its failures and whatever was expected of it."""
    found = []
    if results.missing_shards:
        found.append(f"missing shards: {', '.join(map(str, results.missing_shards))}")
    elif not results.complete:
        found.append("the run was cut short, so its results are incomplete")
    elif results.unreached and not results.cases:
        found.append("no case ran: the hunt's time was up before the first; give it more --minutes")
    elif not results.cases:
        found.append(f"no case ran: nothing is selected by {narrowing(results) or 'this run'}")
    if unrun := sum(case.status == "not-run" for case in results.cases):
        found.append(f"{counted(unrun, 'case')} did not run")
    # A failure is a verdict too: it is red by itself, unless it is a known one.
    tested = {case.device for case in results.cases if case.status in ("pass", *FAILURES)}
    due = {case.device for case in results.cases}
    if results.cases and not (results.shard or "case" in results.selection):
        due |= _devices(results)
    found += [f"{device} got no pass at all" for device in sorted(due - tested)]
    if "problem" in results.selection and not results.shard:
        found += _unchecked_problems(results)
    if "kernel" in results.selection and not results.shard:
        found += _idle_kernels(results.cases)
    by_dtype = {case.status for case in results.cases if case.dtype}
    if "dtype" in results.selection and not results.shard and by_dtype == {"unsupported"}:
        found.append(f"every case of --dtype={','.join(results.selection['dtype'])} is unsupported")
    return found


def remarks(results: Results) -> list[str]:
    found = [f"Not a whole run: only {options}."] if (options := narrowing(results)) else []
    if "case" in results.selection and any(case.status in FAILURES for case in results.cases):
        found.append("The failure is reproduced.")
    near = ((case.device, case.measurements.get("near the limit")) for case in results.cases)
    sizes = [f"Near the size limit on {device}: {text}." for device, text in near if text]
    notes = dict.fromkeys(note for case in results.cases for note in case.notes)
    if spared := sum(case.spared for case in results.cases):
        found.append(f"Left out: {counted(spared, 'problem')} like others that had failed.")
    return [*found, *results.notes, *notes, *sizes]


def reservations(results: Results) -> Iterator[str]:
    """What was hardly tested for lack of time: its share, and how to get the rest."""
    if results.unreached and results.cases:
        planned = len(results.cases) + len(results.unreached)
        yield (
            f"the hunt reached only {len(results.cases):,} of its {planned:,} cases; "
            "give it more --minutes"
        )
    by_kernel = defaultdict(list)
    for case in results.cases:
        by_kernel[case.kernel or case.device].append(case)
    for kernel, cases in by_kernel.items():
        checked = sum(case.problems for case in cases)
        planned = checked + sum(case.left_out for case in cases)
        if checked < _ENOUGH * planned:
            most = max(case.problems + case.left_out for case in cases)
            yield (
                f"{kernel} got only {checked:,} of its {planned:,} problems "
                f"({checked / planned:.0%}); --problems={most} gives it all"
            )


def narrowing(results: Results) -> str:
    """The options that narrowed a run, as they were typed."""
    words = [
        _FLAGS.get(name, f"--{name}=") + shlex.quote(text)
        for name, values in results.selection.items()
        for text in (values if name == "problem" else [",".join(values)])
    ]
    if results.shard:
        words.append("--shard={}/{}".format(*results.shard))
    return " ".join(words)


def name_of(run: Results) -> str:
    return run.label or ", ".join(device.name for device in run.devices) or "a run with no device"


def account_for(found: Judgement, unjudged: int, whole: bool) -> None:
    """Own up to the cases that had passed and that this run's options left out."""
    text = f"the run's selection leaves out {counted(unjudged, 'case')} that had passed"
    if unjudged and whole:
        found.objections.append(text)
    elif unjudged:
        found.remarks.append(f"Not judged: {text}.")


def _devices(run: Results) -> set[str]:
    return {device.id for device in run.devices}


def _unchecked_problems(results: Results) -> Iterator[str]:
    """Those of `--problem` that no kernel took."""
    given = [point for case in results.cases for point in case.series.get("given", ())]
    checked = {point["problem"] for point in given if "refused" not in point}
    for line in (line for line in results.selection["problem"] if line not in checked):
        own = [case for case in results.cases if case.dtype in line.split()]
        reasons = [x["refused"] for x in given if x["problem"] == line]
        if not reasons and any(case.status in FAILURES for case in own):
            continue  # it ended its case
        reasons += [case.message for case in own if case.status == "unsupported"]
        if reasons or "case" not in results.selection:
            yield f"{line} was not checked: {[*reasons, 'no selected case is for it'][0]}"


def _idle_kernels(cases: Sequence[CaseRecord]) -> Iterator[str]:
    at_work = {case.kernel for case in cases if case.status != "unsupported"}
    reasons: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        if case.kernel and case.kernel not in at_work:
            # A case that took seconds has tried the kernel, and knows better than all the others.
            reasons[case.kernel][case.message] += 1 + len(cases) * int(case.seconds / 5)
    for kernel, counts in reasons.items():
        yield f"kernel {kernel} was asked for and is unsupported: {counts.most_common(1)[0][0]}"


def _judge_device(
    found: Judgement, run: Results, device: DeviceRecord, baseline: Baseline
) -> set[str]:
    """Returns the ids that had passed and are outside the run's selection."""
    cases = {case.id: case for case in run.cases if case.device == device.id}
    expected = Expectations(baseline, device, cases, by_plan=not records.is_hunt(run))
    record, passes, entries = expected.record, set(expected.passes), expected.deciding
    failing = [case for case in cases.values() if case.status in FAILURES]
    findings = {finding.id: finding for finding in run.findings if finding.device == device.id}
    expected.weigh_rates(list(cases.values()))
    judged = [one for case in failing for one in expected.mark(case, findings)]
    _mark_findings(findings, judged)
    found.changes += by_finding(map(_failing, judged), run)
    found.reservations += _held_loosely(judged, baseline)
    found.remarks += _excused_kernels(device, findings, judged)
    for entry in expected.stale(cases):
        found.changes.append(Change(Kind.STALE, entry.id, f"no longer fails: {entry.reason}"))
    for id, deciding in entries.items():
        if deciding[-1].statuses == {"pass"}:
            passes.add(id)
        elif id in cases and any(cases[id].status in entry.statuses for entry in deciding):
            passes.discard(id)
    outside = records.left_out(passes.difference(cases), run, record) if record else set()
    found.changes += records.lost(passes - outside, cases)
    found.changes += _stale(entries, cases)
    if record:
        found.changes += records.weakened(record, device)
        found.changes += records.newly_refused(record, cases, run)
        found.changes += records.slower(record, cases, records.setup_of(run), baseline.speed_slack)
    if record and not expected.its_own:
        found.remarks.append(
            f"The baseline has no record of {device.name} ({device.os}), so {device.id} is held "
            f"to that of {record.chip} ({record.os}), speeds aside."
        )
    elif baseline.records and not record:
        found.remarks.append(f"The baseline records no passes of {device.id}.")
    return outside


def _held_loosely(judged: Iterable[Judged], baseline: Baseline) -> Iterator[str]:
    old = {x for layer in baseline.layers if layer.format < FORMAT for x in layer.expect}
    if ids := {x.case.id for x in judged if x.entry in old and x.entry and x.entry.pinned}:
        yield (
            f"the baseline is of an earlier release, and pins no answers for the failures in "
            f"{counted(len(ids), 'case')}; `xconform baseline` brings it up to date"
        )


def _failing(one: Judged) -> Failing:
    kind, told = (Kind.FAILURE, one.why_not) if one.is_new else (Kind.KNOWN, "")
    return Failing(kind, one.case, one.sighting, one.entry.reason if one.entry else told)


def _mark_findings(findings: Mapping[str, Finding], judged: Sequence[Judged]) -> None:
    last = {one.sighting.finding: one for one in judged}
    last |= {one.sighting.finding: one for one in judged if one.is_new}
    for id in last.keys() & findings.keys():
        finding, entry = findings[id], last[id].entry
        finding.known = entry.reason if entry else finding.title if last[id].upstream else None
        finding.link = finding.link if finding.upstream else (entry and entry.link) or None
        finding.baselined = bool(entry)


def _excused_kernels(
    device: DeviceRecord, findings: Mapping[str, Finding], judged: Sequence[Judged]
) -> Iterator[str]:
    """A user's kernel that fails through a library's bug still fails, so that is always told."""
    users = {name for name, kernel in device.kernels.items() if kernel.origin == "user"}
    excused = ((x.case.kernel, x.sighting.finding) for x in judged if x.upstream)
    for kernel, id in dict.fromkeys(excused):
        if kernel in users and id in findings:
            finding = findings[id]
            yield (
                f"{kernel} fails on {finding.problem}, where it calls into a known bug: "
                f"{finding.title}."
            )


def _stale(entries: Mapping[str, list[Entry]], cases: Mapping[str, CaseRecord]) -> Iterable[Change]:
    passing: Counter[Entry] = Counter()
    needed: set[Entry] = set()
    for id, deciding in entries.items():
        if id in cases and cases[id].status == "pass":
            passing.update(deciding)
        elif id not in cases or cases[id].status != "unsupported":
            needed.update(deciding)
    for entry, count in passing.items():
        if entry not in needed and not entry.statuses & {"pass", "flaky"}:
            yield Change(Kind.STALE, entry.id, f"now passes ({counted(count, 'case')})")


def _miss_devices(
    found: Judgement, runs: Sequence[Results], baseline: Baseline, whole: bool
) -> None:
    """One baseline may serve a job for each device, but it must serve this one."""
    recorded = {record.device for record in baseline.records}
    absent = recorded.difference(*map(_devices, runs))
    text = f"the baseline records {', '.join(sorted(absent))}, which did not run"
    if absent and (whole or absent == recorded or any(run.all_devices for run in runs)):
        found.objections.append(text)
    elif absent:
        found.remarks.append(f"Not judged: {text}.")
