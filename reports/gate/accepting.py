"""Writes or updates a baseline, so that it accepts what some runs found."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from xconform.reports.gate import drafting, judging, records
from xconform.reports.gate.baseline import LARGEST_BASELINE, Baseline, Entry, Layer, parse
from xconform.reports.gate.drafting import Values
from xconform.reports.gate.editing import blocks_of, new_block, text_of
from xconform.reports.gate.expecting import Expectations
from xconform.reports.gate.records import Record
from xconform.reports.model import files
from xconform.reports.model.conditions import implies
from xconform.reports.model.effects import family
from xconform.reports.model.files import BadInput
from xconform.reports.model.findings import in_order
from xconform.reports.model.results import FAILURES, FORMAT, CaseRecord, DeviceRecord, Results

_NEW_FILE = f"""\
# A baseline for xconform. Edit it freely: `xconform baseline` keeps reasons and comments.
# An [[expect]] is a failure that does not turn the gate red. It holds where `when` does.
# A [[record]] is what a device has passed and declared, and must go on passing and declaring.
format = {FORMAT}

# A case is slower when its speed lies under the recorded one by more than the measured noise.
# This would put a fixed share in its place:
# speed_slack = 0.1
"""

_FORMAT = re.compile(r"^(\s*format\s*=\s*)\d+", re.M)
_GENERATED = re.compile(r".*(elements|process|no answer|Error at|overwritten|are kept|L2 error)")

Seen = tuple[Results, DeviceRecord]


def accept(runs: Sequence[Results], path: Path, under: Baseline) -> Counter[str]:
    """Make `path`, as a layer on top of `under`, expect these runs. Returns what was changed."""
    chips: dict[tuple[str, str, str], list[Seen]] = defaultdict(list)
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
    draft.blocks[0].text = _FORMAT.sub(rf"\g<1>{FORMAT}", draft.blocks[0].text)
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

    def expect(self, sightings: Sequence[Seen]) -> None:
        """Give each failure an entry, and remove the entries of those that are gone."""
        device, tries = sightings[-1][1], defaultdict(list)
        cases = [case for run, _ in sightings for case in run.cases if case.device == device.id]
        for case in cases:
            tries[case.id].append(case)
        expected = Expectations(Baseline([*self.under.layers, self.layer]), device, tries)
        added, loose = [], {}
        for id, own in tries.items():
            deciding = expected.deciding.get(id, [])
            entry = next((e for e in reversed(deciding) if self.is_about(e, id, device)), None)
            if failing := drafting.without_findings(own):
                added += self.expect_case(failing, own, deciding, entry)
            elif entry and any(case.findings for case in own):
                loose[id] = entry
                deciding.remove(entry)
            elif entry and all(c.status == "pass" for c in own) and "flaky" not in entry.statuses:
                self.remove(entry)
        explained = [one for case in cases for one in expected.explain(case)]
        new = [(x.case, x.sighting) for x in explained if x.sighting and x.is_new]
        used = {one.entry for one in explained if one.entry}
        findings = [finding for run, _ in sightings for finding in run.findings]
        for values in drafting.of_findings(new, findings):
            if entry := self.widened(values, expected.entries):
                used.add(entry)
            elif not self.tightened(values, new, loose):
                added.append(values)
        for entry in loose.values():
            self.remove(entry, keep_reason=True)
        for entry in expected.stale(cases, used):
            if entry in self.entry_blocks and self.is_of_chip(entry, device):
                self.remove(entry)
        scope = {"chip": device.name, "os": device.os}
        blocks = [new_block("expect", _kept(values | scope)) for values in added]
        last = max((at for at, b in enumerate(self.blocks) if b.kind == "expect"), default=0)
        self.blocks[last + 1 : last + 1] = blocks
        self.changed["entries added"] += len(added)

    def widened(self, values: Values, entries: Sequence[Entry]) -> Entry | None:
        """The entry of this file for the same finding, which has now been made to cover it."""
        when, dtypes = tuple(values["when"]), set(values["dtypes"])
        for entry in (entry for entry in entries if entry in self.entry_blocks):
            alike = (entry.id, family(entry.effect)) == (values["id"], family(values["effect"]))
            same = implies(when, entry.when)
            if alike and implies(entry.when, when) and (same or dtypes >= set(entry.dtypes)):
                entry.when, entry.dtypes = when, in_order(dtypes.union(entry.dtypes))
                entry.shows = sorted({*values["shows"], *(entry.shows or ())})
                keys = {"when": list(when), "dtypes": entry.dtypes, "shows": entry.shows}
                self.entry_blocks[entry].update(keys)
                self.changed["entries revised"] += 1
                return entry
        return None

    def tightened(self, values: Values, new: Sequence[Any], loose: dict[str, Entry]) -> bool:
        """Whether an entry for one of its whole cases has become that of the finding."""
        when = tuple(values["when"])
        own = [case.id for case, one in new if one.when == when and case.id in loose]
        if own:  # the one whose reason somebody wrote, if there is one
            entry = loose.pop(min(own, key=lambda id: bool(_GENERATED.match(loose[id].reason))))
            reason = values["reason"] if _GENERATED.match(entry.reason) else entry.reason
            old = dict.fromkeys(("status", "draw", "problems", "device_lost"))
            self.entry_blocks[entry].update(old | _kept(values) | {"reason": reason})
            self.changed["entries tightened"] += 1
        return bool(own)

    def remove(self, entry: Entry, keep_reason: bool = False) -> None:
        block = self.entry_blocks[entry]
        block.remove()
        if keep_reason and not _GENERATED.match(entry.reason):
            block.text += (
                f"\n# {entry.id}: {' '.join([*entry.reason.split(), entry.link])}".rstrip()
            )
        self.changed["entries removed"] += 1

    def expect_case(
        self,
        failing: Sequence[CaseRecord],
        tries: Sequence[CaseRecord],
        deciding: Sequence[Entry],
        own: Entry | None,
    ) -> list[Values]:
        """For failures that name no cause, as those in results of format 1. Returns what to add."""
        covered = all(any(e.shortfall(c) is None for e in deciding) for c in failing)
        values = drafting.of_case(failing, tries)
        if own and (not covered or own.problems is not None):
            self.revise(own, values | {"reason": own.reason}, covered)
        return [] if covered or own else [values]

    def is_about(self, entry: Entry, id: str, device: DeviceRecord) -> bool:
        """Whether an entry is of this file and speaks of nothing but this case on this chip."""
        own = entry in self.entry_blocks and entry.id == glob.escape(id)
        return own and entry.statuses != {"pass"} and self.is_of_chip(entry, device)

    def is_of_chip(self, entry: Entry, device: DeviceRecord) -> bool:
        others = any(r.device == device.id and r.chip != device.name for r, _ in self.records)
        return entry.chip == device.name or not others

    def revise(self, entry: Entry, values: Values, covered: bool) -> None:
        if covered and entry.status != values["status"]:
            return  # it is wider, by its author's choice
        if entry.problems is None:
            values |= {"draw": None, "problems": None, "device_lost": None}
        block = self.entry_blocks[entry]
        before = block.text
        block.update(values)
        self.changed["entries revised"] += block.text != before

    def record(self, sightings: Sequence[Seen]) -> None:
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
        shown = {one.finding for case in cases for one in case.findings}
        new.absent = new.absent and [id for id in new.absent if id not in shown]
        values = {key: value or None for key, value in msgspec.to_builtins(new).items()}
        values["absent"] = new.absent  # even if empty, since it marks a record of format 2
        if block:
            block.update(values)
        else:
            self.blocks.append(new_block("record", values))


def _kept(values: Values) -> Values:
    return {key: value for key, value in values.items() if value != ""}


def _scope(record: Record) -> tuple[str, str, str]:
    return record.device, record.chip, record.os
