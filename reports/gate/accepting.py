"""Writes or updates a baseline, so that it accepts what some runs found."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from xconform.reports.gate import judging, records
from xconform.reports.gate.baseline import LARGEST_BASELINE, Baseline, Entry, Layer, parse
from xconform.reports.gate.drafting import entries_for
from xconform.reports.gate.editing import blocks_of, new_block, text_of
from xconform.reports.gate.expecting import Expectations, Seen, failures_of
from xconform.reports.gate.records import Record
from xconform.reports.model import files
from xconform.reports.model.conditions import implies
from xconform.reports.model.effects import EFFECTS, family
from xconform.reports.model.files import BadInput
from xconform.reports.model.findings import in_order
from xconform.reports.model.migration import RETIRED_KEYS
from xconform.reports.model.results import FAILURES, FORMAT, CaseRecord, DeviceRecord, Results

_NEW_FILE = f"""\
# A baseline for xconform. `xconform baseline` keeps your reasons, comments and entries.
# An [[expect]] is a failure that does not turn the gate red: each problem that it pins, while that
# fails as it did, and problems of other seeds that meet its rule, `when`, if one was confirmed.
# A [[record]] is what a device has passed and declared, and must go on passing and declaring.
format = {FORMAT}

# A case is slower when its speed lies under the recorded one by more than the measured noise.
# This would put a fixed share in its place:
# speed_slack = 0.1
"""

_FORMAT = re.compile(r"^(\s*format\s*=\s*)\d+", re.M)
_GENERATED_REASON = re.compile(
    f"({'|'.join(EFFECTS)}): |.*(elements|process|no answer|Error at|overwritten|are kept|L2 error)"
)
_NO_PLAN = "none"

Chip = Sequence[tuple[Results, DeviceRecord]]
"""The runs that had one device, on one chip and OS."""


def accept(runs: Sequence[Results], path: Path, under: Baseline) -> Counter[str]:
    """Make `path`, as a layer on top of `under`, expect these runs. Returns what was changed."""
    chips = defaultdict(list)
    for run in runs:
        if not (run.complete and run.cases):
            why = judging.objections(run)[0]
            raise BadInput(f"no baseline is made from {judging.name_of(run)}: {why}")
        for device in run.devices:
            chips[device.id, device.name, device.os].append((run, device))
    files.check_writable(path)
    text = files.read(path, LARGEST_BASELINE) if path.exists() else ""
    draft = _Draft(path, text if text.strip() else _NEW_FILE, under)
    for chip in chips.values():
        draft.record(chip, unpinned=draft.expect(chip))
    draft.blocks[0].text = _FORMAT.sub(rf"\g<1>{FORMAT}", draft.blocks[0].text)
    updated = text_of(draft.blocks)
    data = (updated.replace("\n", "\r\n") if "\r\n" in text else updated).encode()
    if len(data) > LARGEST_BASELINE:
        raise BadInput(f"{path} would pin more failures than fit in {LARGEST_BASELINE >> 20} MiB")
    parse(path, updated)
    files.write(path, data)
    return +draft.changed


class _Draft:
    """An entry with pins is this command's to rewrite, and one without is its author's."""

    def __init__(self, path: Path, text: str, under: Baseline) -> None:
        self.layer: Layer = parse(path, text)
        self.under, self.blocks = under, blocks_of(text)
        self.changed: Counter[str] = Counter()
        entries, held = ([b for b in self.blocks if b.kind == k] for k in ("expect", "record"))
        if (len(entries), len(held)) != (len(self.layer.expect), len(self.layer.record)):
            raise BadInput(f"{path} cannot be updated: write its tables as [[expect]], [[record]]")
        self.entry_blocks = dict(zip(self.layer.expect, entries, strict=True))
        self.records = list(zip(self.layer.record, held, strict=True))

    def expect(self, chip: Chip) -> set[str]:
        """Pin each failure, and remove the entries of those that are gone.

        Returns the ids of the cases with failures that a wider entry accepts, and none pins.
        """
        device = chip[-1][1]
        cases = [case for run, _ in chip for case in run.cases if case.device == device.id]
        judged = {case.id: case for case in cases if case.status in ("pass", *FAILURES)}
        by_hand = replace(self.layer, expect=[x for x in self.entry_blocks if x.pinned is None])
        others = Expectations(Baseline([*self.under.layers, by_hand]), device, judged, False)
        others.weigh_rates(cases)
        new, unpinned = list[Seen](), set[str]()
        for seen in (x for case in cases for x in failures_of(case) if not x.sighting.upstream):
            if not (entry := others.accepting(seen)[0]):
                new.append(seen)
            elif not entry.rate and entry not in others.pins.get(seen.failure.problem, ()):
                unpinned.add(seen.case.id)
        ours = [x for x in self.entry_blocks if x.pinned is not None and self.is_of(x, device)]
        drafts, added = entries_for(new, cases), []
        pairs = _paired(drafts, ours)
        for draft in drafts:
            if draft in pairs:
                self.revise(pairs[draft], draft, judged)
            else:
                scope = {"chip": device.name or None, "os": device.os or None}
                keys = {"id": draft.id, "reason": draft.reason, **scope, **_keys(draft)}
                added.append(new_block("expect", keys))
        for entry in (entry for entry in ours if entry not in pairs.values()):
            self.retire(entry, judged)
        for entry in self.mended(others, cases):
            if entry in by_hand.expect and self.is_of(entry, device):
                self.remove(entry)
        last = max((at for at, b in enumerate(self.blocks) if b.kind == "expect"), default=0)
        self.blocks[last + 1 : last + 1] = added
        self.changed["entries added"] += len(added)
        return unpinned

    def revise(self, entry: Entry, draft: Entry, judged: Collection[str]) -> None:
        """Make `entry` the draft, but for its reason and the pins of cases that did not run."""
        assert draft.pinned is not None
        if kept := _outside(entry, judged):
            draft.pinned = dict(sorted((kept | draft.pinned).items()))
            draft.dtypes = in_order({*draft.dtypes, *entry.dtypes})
            draft.shows = sorted({*(draft.shows or ()), *(entry.shows or ())})
        keys = {"id": draft.id, **_keys(draft)}
        if _GENERATED_REASON.match(entry.reason):
            keys["reason"] = draft.reason
        self.update(entry, keys)

    def retire(self, entry: Entry, judged: Collection[str]) -> None:
        """For an entry whose fault these runs did not meet."""
        if "flaky" in entry.statuses:  # it may have been luck
            return
        if kept := _outside(entry, judged):
            self.update(entry, _keys(replace(entry, pinned=kept)))
        elif entry.pinned or entry.id in judged:
            self.remove(entry)

    def mended(self, expected: Expectations, cases: Sequence[CaseRecord]) -> list[Entry]:
        """Entries without pins that are about one finding or one case, which no longer fails."""
        failing = {case.id for case in cases if case.status != "pass"}
        of_one_case = [
            entry
            for id in {case.id for case in cases} - failing
            for entry in expected.deciding.get(id, ())
            if entry.id == id and not entry.statuses & {"pass", "flaky"}
        ]
        return [*of_one_case, *expected.stale({case.id: case for case in cases})]

    def update(self, entry: Entry, keys: dict[str, Any]) -> None:
        block = self.entry_blocks[entry]
        before = block.text
        block.update(keys)
        self.changed["entries revised"] += block.text != before

    def remove(self, entry: Entry) -> None:
        block = self.entry_blocks.pop(entry)
        block.remove()
        if entry.rate and not _GENERATED_REASON.match(entry.reason):
            # It was for a whole case, whose failures may now be under the entry of their finding.
            reason = " ".join([*entry.reason.split(), *entry.link.split()])
            block.text += f"\n# {' '.join(entry.id.split())}: {reason}"
        self.changed["entries removed"] += 1

    def is_of(self, entry: Entry, device: DeviceRecord) -> bool:
        """Whether an entry speaks of this device and of no other chip."""
        others = any(r.device == device.id and r.chip != device.name for r, _ in self.records)
        pinned_here = all(id.split("/")[1:2] == [device.id] for id in entry.pinned or [entry.id])
        alone = entry.chip == device.name or not others
        return alone and entry.applies_to(device) and (pinned_here or entry.pinned is None)

    def record(self, chip: Chip, unpinned: Collection[str]) -> None:
        device = chip[-1][1]
        empty = Record(device=device.id, chip=device.name, os=device.os)
        own = [pair for pair in self.records if _scope(pair[0]) == _scope(empty)]
        old, block = own[-1] if own else (empty, None)
        new = records.layered([old, *(records.record_of(*seen) for seen in chip)])
        cases = [c for run, _ in chip for c in run.cases if c.device == device.id]
        absent = old.passes().difference(case.id for case in cases)
        passes = new.passes().difference(
            (c.id for c in cases if c.status in FAILURES or records.is_lost(c)),
            *(absent - records.left_out(absent, run, old) for run, _ in chip),
        )
        self.changed["passes added"] += len(passes - old.passes())
        self.changed["passes removed"] += len(old.passes() - passes)
        self.changed["declarations weakened"] += len(list(records.weakened(old, device)))
        new.passed = "".join(f"{id}\n" for id in sorted(passes))
        # The pins of a case that ran are now those of these runs, and so must its plan be.
        drawn = records.layered([empty, *(records.record_of(*seen) for seen in chip)]).draws()
        redrawn = old.draws().keys() & {case.id for case in cases} - drawn.keys()
        draws = new.draws() | dict.fromkeys({*unpinned, *redrawn}, _NO_PLAN)
        new.plans = "".join(f"{id} {draw}\n" for id, draw in sorted(draws.items()))
        speeds = sorted(new.speed.items())
        new.speed = {x: speed for x, speed in speeds if x.split(records.OF_A_LAYER)[0] in passes}
        new.arithmetic = dict(sorted(new.arithmetic.items()))
        new.capabilities = dict(sorted(new.capabilities.items()))
        new.declined = dict(sorted(new.declined.items()))
        shown = {one.finding for case in cases for one in case.findings}
        new.absent = [id for id in new.absent if id not in shown]
        values = {key: value or None for key, value in msgspec.to_builtins(new).items()}
        if block:
            block.update(values)
        else:
            self.blocks.append(new_block("record", values))


def _paired(drafts: Sequence[Entry], entries: Sequence[Entry]) -> dict[Entry, Entry]:
    """For each draft that has one, the entry whose reason it inherits."""
    pinned = {x: {pin.problem or pin.case for pin in x.pins()} for x in (*drafts, *entries)}

    def likeness(draft: Entry, entry: Entry) -> tuple[int, bool, bool]:
        if entry.id in (draft.pinned or ()):  # it is for one whole case
            return 0, not _GENERATED_REASON.match(entry.reason), True
        if (entry.id, family(entry.effect)) != (draft.id, family(draft.effect)):
            return 0, False, False
        if draft.when is None or entry.when is None:
            alike = draft.when is entry.when and draft.statuses == entry.statuses
        else:
            alike = implies(draft.when, entry.when) or implies(entry.when, draft.when)
        return len(pinned[draft] & pinned[entry]), alike, alike

    scored = [(likeness(draft, entry), draft, entry) for draft in drafts for entry in entries]
    pairs: dict[Entry, Entry] = {}
    taken = set()
    for score, draft, entry in sorted(scored, key=lambda x: x[0], reverse=True):
        if any(score) and draft not in pairs and entry not in taken:
            pairs[draft] = entry
            taken.add(entry)
    return pairs


def _outside(entry: Entry, judged: Collection[str]) -> dict[str, str]:
    return {id: text for id, text in (entry.pinned or {}).items() if id not in judged}


def _keys(entry: Entry) -> dict[str, Any]:
    """Those that say what it accepts. None removes a key."""
    return dict.fromkeys(RETIRED_KEYS) | {
        "status": None if entry.status == "fail" else entry.status,
        "effect": entry.effect or None,
        "dtypes": entry.dtypes or None,
        "when": None if entry.when is None else list(entry.when),
        "shows": entry.shows,
        "rate": entry.rate and list(entry.rate),
        "pinned": entry.pinned,
    }


def _scope(record: Record) -> tuple[str, str, str]:
    return record.device, record.chip, record.os
