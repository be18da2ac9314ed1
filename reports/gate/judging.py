"""Decides whether results are green."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from xconform.reports.gate import records
from xconform.reports.gate.baseline import Baseline, Entry
from xconform.reports.gate.changes import Change, Failing, Judgement, Kind, by_finding, counted
from xconform.reports.gate.expecting import Expectations, Explained
from xconform.reports.model.results import FAILURES, CaseRecord, DeviceRecord, Finding, Results

_FLAGS = {"marker": "-m ", "keyword": "-k ", "path": "", "pytest": ""}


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
    passed = {case.device for case in results.cases if case.status == "pass"}
    due = {case.device for case in results.cases}
    if results.cases and not (results.shard or "case" in results.selection):
        due |= _devices(results)
    # A repeat command asks for a failure, and in a narrowed run new failures say it all.
    repeats = "case" in results.selection
    for case in results.cases if results.selection else ():
        if case.status in FAILURES and (repeats or not case.known):
            passed.add(case.device)
    found += [f"{device} got no pass at all" for device in sorted(due - passed)]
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
    return [*found, *results.notes, *sizes]


def narrowing(results: Results) -> str:
    """The options that narrowed a run, as they were typed."""
    words = [
        _FLAGS.get(name, f"--{name}=") + shlex.quote(",".join(values))
        for name, values in results.selection.items()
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
    expected = Expectations(baseline, device, cases)
    record, passes, entries = expected.record, set(expected.passes), expected.deciding
    failing = [case for case in cases.values() if case.status in FAILURES]
    findings = {finding.id: finding for finding in run.findings if finding.device == device.id}
    expected.pin(failing)
    explained = [one for case in failing for one in expected.mark(case, findings)]
    _mark_findings(findings, explained)
    found.changes += by_finding(map(_failing, explained), run)
    found.remarks += _warnings(explained)
    for entry in expected.stale(list(cases.values()), {x.entry for x in explained if x.entry}):
        found.changes.append(Change(Kind.STALE, entry.id, f"no longer fails: {entry.reason}"))
    for id, deciding in entries.items():
        if deciding[-1].statuses == {"pass"}:
            passes.add(id)
        elif id in cases and any(cases[id].status in entry.statuses for entry in deciding):
            passes.discard(id)
    outside = records.left_out(passes.difference(cases), run, record) if record else set()
    found.changes += records.lost(passes - outside, cases, bool(record and record.absent is None))
    found.changes += _stale(entries, cases)
    if record:
        found.changes += records.weakened(record, device)
        found.changes += records.slower(record, cases, records.setup_of(run), baseline.speed_slack)
    if record and not expected.its_own:
        found.remarks.append(
            f"The baseline has no record of {device.name} ({device.os}), so {device.id} is held "
            f"to that of {record.chip} ({record.os}), speeds aside."
        )
    elif baseline.records and not record:
        found.remarks.append(f"The baseline records no passes of {device.id}.")
    return outside


def _failing(one: Explained) -> Failing:
    kind, told = (Kind.FAILURE, one.why_not) if one.is_new else (Kind.KNOWN, "")
    return Failing(kind, one.case, one.sighting, one.entry.reason if one.entry else told)


def _mark_findings(findings: Mapping[str, Finding], explained: Sequence[Explained]) -> None:
    last = {one.sighting.finding: one for one in explained if one.sighting}
    last |= {one.sighting.finding: one for one in explained if one.sighting and one.is_new}
    for id in last.keys() & findings.keys():
        finding, entry = findings[id], last[id].entry
        finding.known = entry.reason if entry else finding.title if last[id].upstream else None
        finding.link = finding.link if finding.upstream else (entry and entry.link) or None
        finding.baselined = bool(entry)


def _warnings(explained: Sequence[Explained]) -> Iterator[str]:
    used = {one.entry for one in explained if one.entry and one.sighting}
    if whole := sorted(entry.id for entry in used if not entry.effect):
        yield (
            f"Warning: baseline entries for whole cases ({len(whole)}, such as {whole[0]}) would "
            "hide a second fault there. To tighten them, remove those whose id is a pattern, and "
            "run `xconform baseline RESULTS --out FILE` on that file."
        )
    for entry in sorted(
        (entry for entry in used if entry.is_vague), key=lambda entry: entry.reason
    ):
        yield f"Warning: the entry {entry.reason!r} would also accept its fault in more problems."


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
