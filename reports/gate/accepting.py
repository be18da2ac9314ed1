"""Writes or updates a baseline, so that it accepts what some runs found."""

import glob
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from xconform.reports.gate import judging, records
from xconform.reports.gate.baseline import LARGEST_BASELINE, Baseline, Entry, Layer, mark, parse
from xconform.reports.gate.changes import cause
from xconform.reports.gate.editing import Block, blocks_of, new_block, text_of
from xconform.reports.gate.records import Record
from xconform.reports.model import files
from xconform.reports.model.files import BadInput
from xconform.reports.model.results import FAILURES, CaseRecord, DeviceRecord, Results

_NEW_FILE = f"""\
# A baseline for xconform. Edit it freely: `xconform baseline` keeps reasons and comments.
# An [[expect]] is a failure that does not turn the gate red. Its id may be a pattern.
# A [[record]] is what a device has passed and declared, and must go on passing and declaring.
format = 1

# A case is slower when its speed interval lies under the recorded one by more than this share.
speed_slack = {records.SPEED_SLACK}
"""

Sighting = tuple[Results, DeviceRecord]


def accept(runs: Sequence[Results], path: Path, under: Baseline) -> Counter[str]:
    """Make `path`, as a layer on top of `under`, expect these runs. Returns what was changed."""
    chips: dict[tuple[str, str, str], list[Sighting]] = defaultdict(list)
    for run in runs:
        if not (run.complete and run.cases):
            why = judging.objections(run)[0]
            raise BadInput(f"no baseline is made from {judging.name_of(run)}: {why}")
        for device in run.devices:
            chips[device.id, device.name, device.os].append((run, device))
    files.check_writable(path)
    text = files.read(path, LARGEST_BASELINE) if path.exists() else ""
    draft = _Draft(path, text if text.strip() else _NEW_FILE, under)
    for sightings in chips.values():
        draft.expect(sightings)
        draft.record(sightings)
    updated = text_of(draft.blocks)
    parse(path, updated)
    files.write(path, (updated.replace("\n", "\r\n") if "\r\n" in text else updated).encode())
    return +draft.changed


class _Draft:
    def __init__(self, path: Path, text: str, under: Baseline) -> None:
        self.layer: Layer = parse(path, text)
        self.under, self.blocks = under, blocks_of(text)
        self.changed: Counter[str] = Counter()
        entries, held = ([b for b in self.blocks if b.kind == k] for k in ("expect", "record"))
        if (len(entries), len(held)) != (len(self.layer.expect), len(self.layer.record)):
            raise BadInput(f"{path} cannot be updated: write its tables as [[expect]], [[record]]")
        self.entry_blocks = dict(zip(self.layer.expect, entries, strict=True))
        self.records = list(zip(self.layer.record, held, strict=True))

    def expect(self, sightings: Sequence[Sighting]) -> None:
        """Give each failure an entry, and remove the entries of single cases that now pass."""
        device = sightings[-1][1]
        tries: dict[str, list[CaseRecord]] = defaultdict(list)
        for run, _ in sightings:
            for case in (case for case in run.cases if case.device == device.id):
                mark(case, ())
                tries[case.id].append(case)
        entries = Baseline([*self.under.layers, self.layer]).entries(device, tries)
        added = []
        for id, cases in tries.items():
            deciding = entries.get(id, [])
            own = next((e for e in reversed(deciding) if self.is_about(e, id, device)), None)
            failing = [case for case in cases if case.status in FAILURES and not case.known]
            covered = all(any(e.shortfall(c) is None for e in deciding) for c in failing)
            if failing and own and (not covered or own.problems is not None):
                self.revise(own, _expectation(failing, cases), covered)
            elif not covered:
                added.append(_entry(device, failing[0], _expectation(failing, cases)))
            elif own and all(c.status == "pass" for c in cases) and "flaky" not in own.statuses:
                self.entry_blocks[own].remove()
                self.changed["entries removed"] += 1
        last = max((at for at, b in enumerate(self.blocks) if b.kind == "expect"), default=0)
        self.blocks[last + 1 : last + 1] = added
        self.changed["entries added"] += len(added)

    def is_about(self, entry: Entry, id: str, device: DeviceRecord) -> bool:
        """Whether an entry is of this file and speaks of nothing but this case on this chip."""
        others = any(r.device == device.id and r.chip != device.name for r, _ in self.records)
        return (
            entry in self.entry_blocks
            and entry.id == glob.escape(id)
            and entry.statuses != {"pass"}
            and (entry.chip == device.name or not others)
        )

    def revise(self, entry: Entry, values: dict[str, Any], covered: bool) -> None:
        if covered and entry.status != values["status"]:
            return  # it is wider, by its author's choice
        if entry.problems is None:
            values |= {"draw": None, "problems": None, "device_lost": None}
        block = self.entry_blocks[entry]
        before = block.text
        block.update(values)
        self.changed["entries revised"] += block.text != before

    def record(self, sightings: Sequence[Sighting]) -> None:
        device = sightings[-1][1]
        empty = Record(device=device.id, chip=device.name, os=device.os)
        own = [pair for pair in self.records if _scope(pair[0]) == _scope(empty)]
        old, block = own[-1] if own else (empty, None)
        new = records.layered([old, *(records.record_of(*seen) for seen in sightings)])
        cases = [c for run, _ in sightings for c in run.cases if c.device == device.id]
        absent = old.passes().difference(case.id for case in cases)
        passes = new.passes().difference(
            (c.id for c in cases if c.status in FAILURES or records.is_lost(c)),
            *(absent - records.left_out(absent, run, old) for run, _ in sightings),
        )
        self.changed["passes added"] += len(passes - old.passes())
        self.changed["passes removed"] += len(old.passes() - passes)
        self.changed["declarations weakened"] += len(list(records.weakened(old, device)))
        new.passed = "".join(f"{id}\n" for id in sorted(passes))
        new.speed = {id: speed for id, speed in sorted(new.speed.items()) if id in passes}
        new.arithmetic = dict(sorted(new.arithmetic.items()))
        new.capabilities = dict(sorted(new.capabilities.items()))
        values = {key: value or None for key, value in msgspec.to_builtins(new).items()}
        if block:
            block.update(values)
        else:
            self.blocks.append(new_block("record", values))


def _scope(record: Record) -> tuple[str, str, str]:
    return record.device, record.chip, record.os


def _expectation(failing: Sequence[CaseRecord], tries: Sequence[CaseRecord]) -> dict[str, Any]:
    """The narrowest keys of an entry that explain every try of a case."""
    statuses: set[str] = {case.status for case in failing}
    if any(case.failed and case.status in ("crash", "timeout") for case in failing):
        statuses.add("fail")
    if any(case.status == "pass" for case in tries):
        statuses.add("flaky")
    steady = statuses == {"fail"}
    first = [case for case in failing if case.draw == failing[0].draw]
    return {
        "status": sorted(statuses) if len(statuses) > 1 else min(statuses),
        "draw": (failing[0].draw or None) if steady else None,
        "problems": sorted({n for case in first for n in case.failed}) if steady else None,
        "device_lost": (steady and any(case.device_lost for case in failing)) or None,
    }


def _entry(device: DeviceRecord, case: CaseRecord, expectation: dict[str, Any]) -> Block:
    told = {"id": glob.escape(case.id), "status": None, "reason": cause(case)[:200]}
    scope = {"chip": device.name or None, "os": device.os or None}
    return new_block("expect", told | scope | expectation)
