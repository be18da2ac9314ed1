"""What changed between two runs."""

import math
from collections.abc import Iterator

from xconform.reports.gate import judging, records
from xconform.reports.gate.changes import Change, Judgement, Kind, cause, counted
from xconform.reports.model import shards
from xconform.reports.model.libraries import size_text
from xconform.reports.model.results import FAILURES, CaseRecord, Results, Value

_GROWTH = 2
# An error counts as grown once it has doubled and is past this.
_ERRORS = {"share of bound": 0.01, "relative L2": 0, "fast relative L2": 0, "plain relative L2": 0}
_BITS = ("input bits", "accumulator bits")


def compare(
    old: Results, new: Results, whole: bool = False, speed_slack: float = records.SPEED_SLACK
) -> Judgement:
    """With `whole`, what passed in `old` must have run, whatever `new` selected."""
    if whole or old.shard != new.shard:  # one shard is compared only with the same shard
        (old,), (new,) = shards.merge([old]), shards.merge([new])
    found = Judgement(judging.objections(new), [], [*judging.remarks(new), *_differences(old, new)])
    before, after = ({case.id: case for case in run.cases} for run in (old, new))
    alike = records.setup_of(old) == records.setup_of(new)
    for case in new.cases:
        base = before.get(case.id)
        if change := _of_status(base, case):
            found.changes.append(change)
        if base and alike and base.measurements != case.measurements:
            found.changes += _grown_errors(base, case)
        if base and "libraries" in case.series:
            found.changes += _libraries(base, case)
    judging.account_for(found, _compare_devices(found, old, new, after, speed_slack), whole)
    if added := len(after.keys() - before.keys()):
        found.remarks.append(f"The base does not have {added} of these cases.")
    return found


def _compare_devices(
    found: Judgement, old: Results, new: Results, after: dict[str, CaseRecord], slack: float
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


def _of_status(base: CaseRecord | None, case: CaseRecord) -> Change | None:
    if base is None or base.status not in FAILURES:
        was = f"was {base.status}" if base else "a new case"
        return judging.failure(case, was) if case.status in FAILURES else None
    if case.status == "pass":
        if base.status == "flaky":
            return Change(Kind.STILL_FLAKY, case.id, "was flaky, and passed this time")
        return Change(Kind.FIXED, case.id, f"was {base.status}")
    if case.status not in FAILURES:
        return Change(Kind.DROPPED, case.id, f"was {base.status}, and is now {case.status}")
    if not case.known and (worse := _worse(base, case)):
        return judging.failure(case, worse)
    kind = Kind.STILL_FLAKY if "flaky" in (base.status, case.status) else Kind.OLD
    return Change(kind, case.id, f"{case.status}: {case.known or cause(case)}")


def _worse(base: CaseRecord, case: CaseRecord) -> str | None:
    """How a case that failed before now fails in a new way."""
    died = ("crash", "timeout")
    if base.known and not base.baselined:
        return "the base had only a known upstream bug"
    if case.status in died:
        if case.status != base.status:
            return f"was {base.status}"
        return "wrong answers now come before that" if case.failed and not base.failed else None
    if base.status in died:
        return None
    if case.device_lost and not base.device_lost:
        return "the device is now lost"
    steady = "flaky" not in (base.status, case.status)
    if steady and base.failed and -1 in set(case.failed) - set(base.failed):
        return "it now also fails outside any problem"
    if steady and base.draw == case.draw and (more := set(case.failed) - set(base.failed)):
        return f"failed before too, but in {counted(len(more), 'problem')} fewer"
    return None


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
