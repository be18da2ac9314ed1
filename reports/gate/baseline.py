"""Baselines: the failures that a team expects, and what its devices have passed."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion

from xconform.reports.gate.patterns import Index
from xconform.reports.gate.records import Record, layered
from xconform.reports.model import files, toml
from xconform.reports.model.conditions import span_of
from xconform.reports.model.effects import EFFECTS
from xconform.reports.model.migration import migrate_baseline
from xconform.reports.model.pins import Pin
from xconform.reports.model.results import FAILURES, DeviceRecord

LARGEST_BASELINE = 64 * 2**20
_STATUSES = (*FAILURES, "unsupported", "inconclusive", "pass")


class Entry(Struct, kw_only=True, forbid_unknown_fields=True, eq=False):
    """An `[[expect]]`: of a finding if it has an `effect`, and else of whole cases."""

    id: Annotated[str, Meta(pattern=r"\S")]
    status: str | list[str] = "fail"
    reason: str = ""
    link: str = ""
    chip: str = "*"
    os: str = "*"
    versions: dict[str, str] = {}
    effect: str = ""
    dtypes: list[str] = []
    when: tuple[str, ...] | None = None
    shows: list[str] | None = None
    rate: tuple[Annotated[int, Meta(ge=0, le=10**12)], Annotated[int, Meta(ge=1)]] | None = None
    """So many failures were seen in so many launches. A count that does not fit this is red."""
    pinned: dict[str, str] | None = None
    """By case id, the problems that failed, one a line, each with the digest of its answer."""

    def __post_init__(self) -> None:
        if not self.statuses or not self.statuses <= set(_STATUSES):
            raise ValueError(f"status {self.status!r} is not among {', '.join(_STATUSES)}")
        if not self.reason.strip() and self.statuses != {"pass"}:
            raise ValueError(f"the entry for {self.id!r} needs a reason")
        for wanted in self.versions.values():
            _specifier(wanted)
        self.effect, self.dtypes = self.effect.strip().lower(), [x.lower() for x in self.dtypes]
        if self.effect not in EFFECTS and (self.effect or self.when):
            raise ValueError(f"the entry for {self.id!r} needs an effect: {', '.join(EFFECTS)}")
        list(map(span_of, self.when or ()))

    @property
    def rule(self) -> tuple[str, ...] | None:
        """The conditions of the problems that it accepts beside its pins. None if it has none."""
        if self.when is None and (self.pinned is None or self.rate):
            return ()
        return self.when

    def pins(self) -> Iterator[Pin]:
        for case, text in (self.pinned or {}).items():
            yield from (Pin.parse(case, line) for line in text.splitlines() if line.strip())

    @property
    def statuses(self) -> set[str]:
        listed = [self.status] if isinstance(self.status, str) else self.status
        return {status.strip().lower() for status in listed}

    def applies_to(self, device: DeviceRecord) -> bool:
        versions = {k.lower(): v for k, v in {"driver": device.driver, **device.versions}.items()}
        return _in_scope(self.chip, self.os, device) and all(
            _satisfies(versions.get(name.lower(), ""), wanted)
            for name, wanted in self.versions.items()
        )


class Layer(Struct, forbid_unknown_fields=True):
    """One file."""

    format: Literal[1, 2, 3] = 1
    speed_slack: Annotated[float, Meta(ge=0, le=1)] | None = None
    expect: list[Entry] = []
    record: list[Record] = []


def parse(path: Path, text: str) -> Layer:
    with files.blaming(path, "is not a baseline"):
        document = toml.loads(text)
        files.check_format(path, document.get("format", 1))
        if not document:
            raise ValueError("it is empty; one that expects nothing is the line `format = 3`")
        migrate_baseline(document)
        return msgspec.convert(document, Layer)


class Baseline:
    """Files in layers. For each case, the last file with an entry that matches it decides."""

    def __init__(self, layers: Sequence[Layer] = ()) -> None:
        self.layers = layers
        self.records = [record for layer in layers for record in layer.record]
        slacks = [layer.speed_slack for layer in layers if layer.speed_slack is not None]
        self.speed_slack = slacks[-1] if slacks else None

    @classmethod
    def load(cls, paths: Iterable[Path]) -> Baseline:
        return cls([parse(path, files.read(path, LARGEST_BASELINE)) for path in paths])

    @classmethod
    def named(cls, options: Sequence[str]) -> Baseline:
        """From the values of --baseline, each of which may list files with commas."""
        names = [
            name.strip()
            for text in options
            for name in ([text] if os.path.isfile(text) else text.split(","))
        ]
        if options and not any(names):  # an unset variable in a CI script must not open the gate
            raise files.BadInput("--baseline is empty")
        return cls.load(Path(os.path.expanduser(name)) for name in names if name)

    def pins(self) -> dict[str, list[tuple[str, bool]]]:
        """By case id, the lines to check first, each with whether it failed only sometimes."""
        pins: dict[str, dict[str, bool]] = defaultdict(dict)
        for entry in (entry for layer in self.layers for entry in layer.expect):
            for pin in (pin for pin in entry.pins() if pin.problem):
                pins[pin.case][pin.problem] = entry.statuses == {"flaky"}
        return {case: list(own.items()) for case, own in pins.items()}

    def entries(self, device: DeviceRecord, ids: Iterable[str]) -> dict[str, list[Entry]]:
        """The entries that decide each of a device's cases, for those that have any."""
        decided: dict[str, list[Entry]] = {}
        index = Index(ids if any(layer.expect for layer in self.layers) else ())
        for layer in self.layers:
            found: dict[str, list[Entry]] = defaultdict(list)
            for entry in (entry for entry in layer.expect if not entry.effect):
                cancels = entry.statuses == {"pass"}
                for id in index.matching(entry.id) if entry.applies_to(device) else ():
                    if cancels:
                        found[id].clear()
                    found[id].append(entry)
            decided |= found
        return decided

    def record_for(self, device: DeviceRecord) -> tuple[Record | None, bool]:
        """What a device is held to, and whether that was recorded on its own chip and OS.

        Another chip's record serves if it has none, since a new CI machine must not open the gate.
        """
        records = [record for record in self.records if record.device == device.id]
        if own := [r for r in records if _in_scope(r.chip or "*", r.os or "*", device)]:
            return layered(own), True
        alike = [r for r in records if (r.chip, r.os) == (records[0].chip, records[0].os)]
        return (replace(layered(alike), speed={}) if alike else None), False


def _in_scope(chip: str, system: str, device: DeviceRecord) -> bool:
    names = (device.os, device.os.partition(" ")[0])
    return _like(device.name, chip) and any(_like(name, system) for name in names)


def _like(text: str, pattern: str) -> bool:
    text, pattern = text.strip().lower(), pattern.strip().lower()
    return text == pattern or fnmatchcase(text, pattern)  # a chip's name may have brackets


def _specifier(wanted: str) -> SpecifierSet:
    bare = wanted.strip()
    return SpecifierSet(f"=={bare.removesuffix('.*')}.*" if bare[:1].isdigit() else bare)


def _satisfies(version: str, wanted: str) -> bool:
    with suppress(InvalidVersion):
        return bool(version) and _specifier(wanted).contains(version, prereleases=True)
    return False
