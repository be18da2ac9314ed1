"""What changed between two runs."""

import math
from collections.abc import Iterator

from xconform.reports.gate import judging, records
from xconform.reports.gate.baseline import Baseline, Layer
from xconform.reports.gate.changes import Change, Failing, Judgement, Kind, by_finding, headline
from xconform.reports.gate.drafting import entries_for
from xconform.reports.gate.expecting import Expectations, failures_of
from xconform.reports.model import shards
from xconform.reports.model.libraries import size_text
from xconform.reports.model.results import (
    FAILURES,
    FORMAT,
    CaseRecord,
    DeviceRecord,
    Results,
    Value,
)

_GROWTH = 2
# An error counts as grown once it has doubled and is past this.
_ERRORS = {"share of bound": 0.01, "relative L2": 0, "fast relative L2": 0, "plain relative L2": 0}
_BITS = ("input bits", "accumulator bits")


def compare(
    old: Results, new: Results, whole: bool = False, speed_slack: float | None = None
) -> Judgement:
    """With `whole`, what passed in `old` must have run, whatever `new` selected."""
    if whole or old.shard != new.shard:  # one shard is compared only with the same shard
        (old,), (new,) = shards.merge([old]), shards.merge([new])
    found = Judgement(judging.objections(new), [], [*judging.remarks(new), *_differences(old, new)])
    found.reservations += judging.reservations(new)
    before, after = ({case.id: case for case in run.cases} for run in (old, new))
    alike = records.setup_of(old) == records.setup_of(new)
    for device in new.devices:
        found.changes += _failures(old, new, device)
    for case in new.cases:
        base = before.get(case.id)
        if base and base.status in FAILURES and case.status not in FAILURES:
            found.changes += _no_longer_failing(base, case)
        if base and alike and base.measurements != case.measurements:
            found.changes += _grown_errors(base, case)
        if base and "libraries" in case.series:
            found.changes += _libraries(base, case)
    judging.account_for(found, _compare_devices(found, old, new, after, speed_slack), whole)
    if added := len(after.keys() - before.keys()):
        found.remarks.append(f"The base does not have {added} of these cases.")
    return found


def _compare_devices(
    found: Judgement, old: Results, new: Results, after: dict[str, CaseRecord], slack: float | None
) -> int:
    """Returns how many cases had passed and are outside the new run's selection."""
    unjudged = 0
    for device in old.devices:
        record = records.record_of(old, device)
        passes = record.passes()
        absent = {c.id: c for c in old.cases if c.device == device.id and c.id not in after}
        outside = records.left_out(absent, new, record)
        unjudged += len(outside & passes)
        found.changes += records.lost(passes - outside, after)
        found.changes += [
            Change(Kind.DROPPED, id, f"was {case.status}, and is now missing")
            for id, case in absent.items()
            if case.status in FAILURES and id not in outside
        ]
        for now in (d for d in new.devices if d.id == device.id):
            found.changes += records.weakened(record, now)
            found.changes += records.newly_refused(record, after, new)
            if now.name == device.name:
                found.changes += records.slower(record, after, records.setup_of(new), slack)
    return unjudged


def _differences(old: Results, new: Results) -> Iterator[str]:
    """What besides the change under test may explain a difference."""
    if not old.complete:
        yield "The base is incomplete: a failure in a case that it did not run counts as new."
    if old.seed != new.seed:
        yield f"The seed was {old.seed} and is now {new.seed}, so the problems differ."
    if (was := records.setup_of(old)) != (now := records.setup_of(new)):
        yield f"Errors and speeds are not compared: the base ran as {was}, and this as {now}."
    bases = {device.id: device for device in old.devices}
    for device in new.devices:
        base = bases.get(device.id, device)
        before, after = (
            {"chip": d.name, "OS": d.os, "driver": d.driver, **d.versions} for d in (base, device)
        )
        for name, value in after.items():
            if before.get(name, value) != value:
                yield f"On {device.id}, {name} was {before[name]} and is now {value}."


def _failures(old: Results, new: Results, device: DeviceRecord) -> Iterator[Change]:
    """The base serves as a baseline, on whatever chip it ran."""
    bases, cases = ([c for c in run.cases if c.device == device.id] for run in (old, new))
    before = (x for case in bases for x in failures_of(case) if not x.sighting.upstream)
    held = [records.record_of(old, one) for one in old.devices if one.id == device.id]
    baseline = Baseline([Layer(FORMAT, None, entries_for(before, bases), held)])
    by_id = {case.id: case for case in cases}
    expected = Expectations(baseline, device, by_id, not records.is_hunt(new), "the base")
    expected.weigh_rates(cases)
    failures = []
    for one in (one for case in cases for one in expected.judge(case)):
        kind = Kind.OLD if one.entry else Kind.KNOWN if one.upstream else Kind.FAILURE
        kind = Kind.KNOWN if kind.red and one.case.baselined else kind
        failures.append(Failing(kind, one.case, one.sighting, one.why_not))
    yield from by_finding(failures, new)
    for entry in expected.stale(by_id):
        yield Change(Kind.FIXED, entry.id, entry.reason)
    gone = {id for case in cases for id in case.fixed}
    for finding in (one for one in old.findings if one.device == device.id and one.id in gone):
        yield Change(Kind.FIXED, device.id, headline(finding))


def _no_longer_failing(base: CaseRecord, case: CaseRecord) -> Iterator[Change]:
    if case.status != "pass":
        yield Change(Kind.DROPPED, case.id, f"was {base.status}, and is now {case.status}")
    elif not any(one.finding for one in base.findings) and base.status != "flaky":
        yield Change(Kind.FIXED, case.id, f"was {base.status}")


def _grown_errors(base: CaseRecord, case: CaseRecord) -> Iterator[Change]:
    for name in (*_ERRORS, *_BITS):
        if name in base.measurements and name in case.measurements:
            was, now = _number(base.measurements[name]), _number(case.measurements[name])
            if now < was if name in _BITS else now > max(_GROWTH * was, _ERRORS[name]):
                yield Change(Kind.ERROR, case.id, f"{name} was {was:.3g}, and is now {now:.3g}")


def _number(value: Value) -> float:
    """Text stands for NaN or Inf."""
    return math.inf if isinstance(value, str) else value


def _libraries(base: CaseRecord, case: CaseRecord) -> Iterator[Change]:
    before, after = (
        {p.get("name"): _number(p.get("bytes", 0)) for p in c.series.get("libraries", ())}
        for c in (base, case)
    )
    growth = {name: after.get(name, 0) - before.get(name, 0) for name in before | after}
    for name in sorted(filter(growth.get, growth), key=lambda name: -abs(growth[name])):
        was, now = (size_text(s[name]) if name in s else "absent" for s in (before, after))
        step = "+" * (growth[name] > 0) + size_text(growth[name])
        yield Change(
            Kind.LIBRARY, f"{case.device}: {name}", f"was {was}, and is now {now} ({step})"
        )
