"""Baselines: the failures that a team expects, and what its devices have passed."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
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
from xconform.reports.model.conditions import VAGUE, implies, span_of
from xconform.reports.model.effects import EFFECTS, family
from xconform.reports.model.results import FAILURES, CaseRecord, DeviceRecord, Sighting

LARGEST_BASELINE = 16 * 2**20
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
    when: tuple[str, ...] = ()
    shows: list[str] | None = None
    seen_in: str = ""
    """A requirement that met it, without which a run cannot tell that it is gone."""
    recipe: str = ""
    draw: str = ""
    problems: list[int] | None = None
    """Where `draw` is the case's, only these problems may fail."""
    device_lost: bool = False

    def __post_init__(self) -> None:
        if not self.statuses or not self.statuses <= set(_STATUSES):
            raise ValueError(f"status {self.status!r} is not among {', '.join(_STATUSES)}")
        if not self.reason.strip() and self.statuses != {"pass"}:
            raise ValueError(f"the entry for {self.id!r} needs a reason")
        for wanted in self.versions.values():
            _specifier(wanted)
        self.effect, self.dtypes = self.effect.strip().lower(), [x.lower() for x in self.dtypes]
        if self.effect not in EFFECTS and (self.effect or self.when or self.shows or self.dtypes):
            raise ValueError(f"the entry for {self.id!r} needs an effect: {', '.join(EFFECTS)}")
        list(map(span_of, self.when))

    @property
    def is_vague(self) -> bool:
        return any(condition in VAGUE for condition in self.when)

    def matches(self, id: str) -> bool:
        return fnmatchcase(f"{id.lower()}/", f"{self.id.strip().lower()}/*")

    def is_like(self, sighting: Sighting) -> bool:
        """Whether one is the other, or a part of it."""
        return family(self.effect) == family(sighting.effect) and (
            implies(sighting.when, self.when) or implies(self.when, sighting.when)
        )

    def names(self, case: CaseRecord, sighting: Sighting) -> bool:
        parts = (case.requirement, case.device, sighting.kernel, case.dtype)
        return self.matches("/".join(filter(None, parts)))

    def misses(self, case: CaseRecord, sighting: Sighting) -> str:
        """How it falls short of a finding that is like it."""
        if not implies(sighting.when, self.when):
            return f"the baseline accepts it only with {', '.join(self.when)}"
        if case.dtype and self.dtypes and case.dtype not in self.dtypes:
            return f"the baseline accepts it only in {', '.join(self.dtypes)}"
        if more := self.shows is not None and sorted(set(sighting.shows).difference(self.shows)):
            return f"the baseline accepts it without these symptoms: {', '.join(more)}"
        return ""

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

    def shortfall(self, case: CaseRecord) -> str | None:
        """Why it does not explain all of a failing case, or None if it does."""
        statuses = self.statuses
        if case.status not in statuses and not (case.status == "flaky" and "fail" in statuses):
            return f"its entry expects {' or '.join(sorted(statuses))}"
        if case.status in ("crash", "timeout"):
            wrong = case.failed and "fail" not in statuses
            return "its entry does not expect the wrong answers before that" if wrong else None
        if self.problems is None:
            return None
        if case.device_lost and not self.device_lost:
            return "its entry does not expect the device to be lost"
        if -1 in case.failed and -1 not in self.problems:  # it ends the case, and so its draw
            return "its entry expects no failure outside a problem"
        if self.draw == case.draw and (more := set(case.failed).difference(self.problems)):
            return f"its entry does not list problem {min(more)}"
        return None


class Layer(Struct, forbid_unknown_fields=True):
    """One file."""

    format: Literal[1, 2] = 1
    speed_slack: Annotated[float, Meta(ge=0, le=1)] | None = None
    expect: list[Entry] = []
    record: list[Record] = []


def parse(path: Path, text: str) -> Layer:
    with files.blaming(path, "is not a baseline"):
        document = toml.loads(text)
        files.check_format(path, document.get("format", 1))
        if not document:
            raise ValueError("it is empty; one that expects nothing is the line `format = 2`")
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
